import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

from shapeodds import ShapeOddsError
from shapeodds.inputs import Box, Grid, Mask, assemble, geometry_string, resample, resample_mask, scan_box
from shapeodds.inputs.geometry import TIE_BREAK, sample
from Testing.tests.inputs.helpers import (
    SHAPE,
    angles,
    assert_same_place,
    ball,
    grid,
    label_map,
    layouts,
    lopsided,
    named,
    positions,
    quick,
    restored,
    spacings,
)

LEFT, RIGHT = ball((6, 8, 4), 3), ball((6, 8, 15), 2)


def cropped(name, array, where, margin=0, **fields):
    box = Mask.of(array).box.grown(margin) & where.box
    return label_map(name, array[box.within(where.box)], where.part(box), **fields)


def masks(case):
    return case.structures[0].masks


@quick
@given(st.lists(st.tuples(layouts, st.integers(0, 5), st.floats(-1, 1)), min_size=2, max_size=4), spacings, angles)
def test_axis_order_direction_crop_and_rounding_move_no_voxel(stored, spacing, degrees):
    clean, raters = grid(spacing=spacing, degrees=degrees), []
    for number, (layout, margin, noise) in enumerate(stored):
        rounded = grid(SHAPE, np.add(spacing, 1e-6 * noise), clean.to_world[:3, 3] + 4e-5 * noise, degrees)
        raters.append(cropped(str(number), *restored(lopsided(), rounded, layout), margin))
    case = assemble(raters)
    assert not case.notes
    for mask in masks(case).values():
        assert_same_place(mask, case.grid, lopsided(), clean)
        assert mask.box & case.grid.box == mask.box


@quick
@given(st.lists(st.tuples(spacings, angles), min_size=2, max_size=3), st.randoms())
def test_rater_order_changes_neither_grid_nor_masks(stored, random):
    raters = []
    for number, (spacing, degrees) in enumerate(stored):
        where = grid((5, 5, 5), np.clip(spacing, 0.7, 2.5), (0, 0, 0), degrees).part(Box((-2, -2, -2), (3, 3, 3)))
        raters.append(label_map(str(number), ball((2, 2, 2), 2, where.shape), where))
    first, second = assemble(raters), assemble(random.sample(raters, len(raters)))
    np.testing.assert_array_equal(first.grid.to_world, second.grid.to_world)
    assert first.notes == second.notes
    for rater, mask in masks(first).items():
        np.testing.assert_array_equal(mask.on(first.grid.box), masks(second)[rater].on(second.grid.box))


@quick
@given(spacings, spacings, angles, st.integers(0, 99))
def test_resampling_loses_no_speck_on_any_grid(spacing, other, degrees, seed):
    specks = Mask.of(np.random.default_rng(seed).random((6, 6, 6)) < 0.06)
    source, target = grid((6, 6, 6), np.maximum(spacing, 0.8)), grid(SHAPE, np.maximum(other, 0.8), (0, 0, 0), degrees)
    kept = positions(resample_mask(specks, source, target), target)
    reach = np.linalg.norm(target.spacing)
    assert KDTree(kept).query(positions(specks, source))[0].max() <= 1.5 * reach
    assert (
        KDTree(positions(specks, source)).query(kept)[0].max() <= max(reach, np.linalg.norm(source.spacing)) / 2 + 0.02
    )


@quick
@given(angles)
def test_an_oblique_rater_keeps_volume_and_centre_and_leaves_the_others_exact(degrees):
    body = ball((12, 12, 12), 9.3, (25, 25, 25))
    straight, oblique = (
        grid(body.shape, (1, 1, 1), (0.3, 0.2, 0.1), turn).part(Box((-12,) * 3, (13,) * 3))
        for turn in ((0, 0, 0), degrees)
    )
    case = assemble([label_map("a", body, oblique), label_map("b", body, straight), label_map("c", body, straight)])
    assert_same_place(masks(case)["b"], case.grid, body, straight)
    assert masks(case)["a"].count == pytest.approx(np.count_nonzero(body), rel=0.03)
    np.testing.assert_allclose(positions(masks(case)["a"], case.grid).mean(axis=0), (0.3, 0.2, 0.1), atol=0.1)


def test_the_grid_is_as_fine_as_any_rater_along_each_axis_and_is_stated():
    fine = ball((12, 12, 12), 8, (24, 24, 24))
    axial = label_map("axial", fine[1::3], grid((8, 24, 24), (3, 1, 1), (0, 0, 1)))
    sagittal = label_map("sagittal", fine[:, :, 1::3], grid((24, 24, 8), (1, 1, 3), (1, 0, 0)))
    case = assemble([axial, sagittal])
    assert case.grid.spacing == pytest.approx((1, 1, 1))
    assert "24 x 24 x 24 voxels of 1 x 1 x 1 mm" in case.notes[0]
    np.testing.assert_array_equal(masks(case)["axial"].on(case.grid.box), fine[1::3].repeat(3, axis=0))


def test_a_reference_gives_the_grid_and_the_scan_and_cuts_nothing_off():
    raters = [cropped("a", ball(), grid()), cropped("b", lopsided(), grid())]
    case = assemble(raters, reference=grid())
    assert (case.grid.shape, case.scan) == (SHAPE, Box.of(SHAPE))
    case = assemble(raters, reference=grid((6, 16, 20)))
    assert_same_place(masks(case)["a"], case.grid, ball(), grid())
    assert "extended" in case.notes[0]
    with pytest.raises(ShapeOddsError, match="does not overlap the reference"):
        assemble(raters, reference=grid(origin=(500, 0, 0)))


def test_disjoint_masks_in_one_scan_are_valid_even_as_crops():
    scans = [Box.of(SHAPE).shifted(np.negative(Mask.of(array).box.start)) for array in (LEFT, RIGHT)]
    for raters in (
        [label_map("a", LEFT), label_map("b", RIGHT)],
        [cropped("a", LEFT, grid()), cropped("b", RIGHT, grid())],
        [cropped("a", LEFT, grid(), scan=scans[0]), cropped("b", RIGHT, grid(), scan=scans[1])],
    ):
        case = assemble(raters)
        assert_same_place(masks(case)["b"], case.grid, RIGHT, grid())
    assert case.grid.part(case.scan).shape == SHAPE


@pytest.mark.parametrize("origin", [(0, 0, 0), (-31.7 + 40, 12.3, 140.1), (-31.7 + 800, 12.3, 140.1), (-23.4, 12, 141)])
def test_another_patient_or_a_lost_origin_is_refused(origin):
    raters = [label_map("a", ball()), label_map("b", ball()), label_map("stray", ball(), grid(origin=origin))]
    for order in itertools.permutations(raters):
        with pytest.raises(ShapeOddsError, match=r"a, b and of stray do not overlap.*another patient"):
            assemble(order)


def test_an_empty_segmentation_does_not_move_the_grid():
    empty = named("c", ("Segment_1", np.zeros((1, 1, 1))), where=Grid((1, 1, 1), np.diag([0.1, 0.1, 0.1, 1])))
    case = assemble([label_map("a", ball()), label_map("b", lopsided()), empty])
    assert (case.grid.shape, masks(case)["c"].count) == (SHAPE, 0)


def test_single_slices_stay_one_slice_whatever_thickness_they_state():
    disc = ball()[6:7]
    case = assemble([label_map(str(depth), disc, grid(disc.shape, (depth, 0.8, 0.8))) for depth in (1, 5)])
    assert [mask.count for mask in masks(case).values()] == [disc.sum()] * 2


def test_a_common_grid_past_the_limit_is_refused():
    fine = label_map("fine", ball(), grid(spacing=(0.001,) * 3).part(Box.of(SHAPE).shifted([12000, 6400, 8000])))
    with pytest.raises(ShapeOddsError, match="too large"):
        assemble([label_map("coarse", ball()), fine])


@pytest.mark.parametrize(("order", "method"), [(0, sitk.sitkNearestNeighbor), (1, sitk.sitkLinear)])
def test_arrays_resample_as_in_simpleitk(order, method):
    def image(values, where):
        made = sitk.GetImageFromArray(values)
        made.SetSpacing(where.spacing[::-1])
        made.SetOrigin(where.to_world[:3, 3])
        made.SetDirection((where.to_world[:3, :3] / where.spacing)[:, ::-1].ravel())
        return made

    values = np.random.default_rng(0).random(SHAPE)
    target = grid((9, 11, 13), (1.7, 1.1, 0.9), (-33, 13, 141), (10, -20, 5))
    expected = sitk.Resample(image(values, grid()), image(np.zeros(target.shape), target), sitk.Transform(), method, -1)
    close = np.isclose(resample(values, grid(), target, order=order, outside=-1), sitk.GetArrayFromImage(expected))
    assert close.mean() > 0.99


@quick
@given(layouts, spacings, angles)
def test_arrays_and_reference_geometry_survive_any_layout(layout, spacing, degrees):
    values, where = np.arange(np.prod(SHAPE)).reshape(SHAPE), grid(spacing=spacing, degrees=degrees)
    stored, stored_grid = restored(values, where, layout)
    np.testing.assert_array_equal(resample(stored, stored_grid, where), values)
    assert scan_box(where, geometry_string(stored_grid)) == where.box


@quick
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-2, -0.5, 0.3, 1, 1.7, 2])] * 3), st.integers(-4, 8))
def test_nearest_neighbours_on_parallel_axes_are_scipys(order, steps, shift):
    values, matrix = np.arange(1, 121).reshape(4, 5, 6), np.diag([*steps, 1.0])[:, [*order, 3]]
    matrix[:3, 3] = shift / 2
    expected = ndimage.affine_transform(
        values, matrix[:3, :3], matrix[:3, 3] + TIE_BREAK, (7, 8, 9), order=0, mode="grid-constant", cval=-1
    )
    assert np.array_equal(sample(values, matrix, (7, 8, 9), 0, -1), expected)
