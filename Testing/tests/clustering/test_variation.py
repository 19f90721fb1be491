import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

import shapeodds
from shapeodds import ShapeOddsError, clustering
from shapeodds.clustering import groups
from shapeodds.surfaces import vertex_normals
from Testing.tests.clustering.shapes import AXIAL, flowers, heart, subject


def egg(rng, length=20.0, bend=0.0, taper=0.0, dent=0.0):
    y, x = np.indices((50, 70)) - np.reshape([25, 35], (2, 1, 1)) - rng.random((2, 1, 1))
    x = x / length
    return x**2 + ((y - bend * x**2) / (11 + taper * x - dent * ((abs(x) < 0.25) & (y > 0)))) ** 2 < 1


def volume(surface):
    return (surface.vertices * vertex_normals(surface)).sum() / 3


def test_three_known_modes_are_the_leading_three_whatever_the_order():
    rng = np.random.default_rng(0)
    truth = rng.uniform(-1, 1, (30, 3))
    masks = [egg(rng, 20 + 4 * a, 5 * b, 4 * c) for a, b, c in truth]
    modes = shapeodds.cluster(masks, 1, smoothness=1).modes
    assert min(sm.OLS(each, sm.add_constant(modes.scores[:, :3])).fit().rsquared for each in truth.T) > 0.97
    assert 0.9 < modes.variance_shares[:3].sum() < 1
    assert np.cov(modes.scores.T) == pytest.approx(np.diag(modes.standard_deviations**2), abs=1e-3)
    assert shapeodds.cluster(masks[::-1], 1, smoothness=1).modes.scores[::-1] == pytest.approx(modes.scores)


def test_the_meshes_of_a_mode_lie_in_the_patient_with_the_sizes_that_it_stands_for():
    radii, to_world = np.geomspace(8, 12, 9), AXIAL + np.outer([100, -50, 20, 0], [0, 0, 0, 1])
    distance = np.linalg.norm(np.indices((30, 30, 30)) - 14.3, axis=0)
    given = [subject(str(radius), distance < radius, to_world) for radius in radii]
    result = clustering.analyse(given, n_clusters=1, smoothness=1)
    spread = np.log(radii).std(ddof=1)
    for name, step in (("mode-1-minus-2sd", -2), ("mean-shape", 0), ("mode-1-plus-1sd", 1)):
        surface, radius = result.surface(name), radii[4] * np.exp(step * spread)
        assert volume(surface) == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.04)
        assert surface.vertices.mean(axis=0) == pytest.approx(given[0].grid.world([14.3] * 3), abs=0.2)
        assert np.mean(surface.scalars[0].values) == pytest.approx(radius - radii[4], abs=0.15)
    assert result.table("modes")["standard_deviation"][0] == pytest.approx(radii[4] * spread, rel=0.05)
    assert result.table("scores")["mode_1"] == sorted(result.table("scores")["mode_1"])
    with pytest.raises(ShapeOddsError, match="no mode 50"):
        clustering.mode_surfaces(result, 50)


def test_each_cluster_has_modes_of_its_own():
    masks, _ = flowers(6)
    result = clustering.analyse([subject(str(row), mask) for row, mask in enumerate(masks)], smoothness=1, n_modes=2)
    modes = result.table("modes")
    assert modes["population"] == ["all"] * 2 + ["cluster 1"] * 2 + ["cluster 2"] * 2
    assert modes["standard_deviation"][0] > 3 * max(modes["standard_deviation"][2:])
    assert np.std(result.table("cluster_scores")["mode_1"][:6], ddof=1) == pytest.approx(
        modes["standard_deviation"][2 * result.table("shapes")["cluster"][0]]
    )
    assert len(result.surface("cluster-2-mode-2-plus-2sd").faces)


@pytest.fixture(scope="module")
def dented():
    rng = np.random.default_rng(0)
    masks = [egg(rng, rng.uniform(18, 22), rng.uniform(-2, 2), dent=1.5 * (row >= 20)) for row in range(40)]
    return masks, shapeodds.cluster(masks, 1, smoothness=1)


def test_a_dent_is_found_where_it_is_and_as_deep(dented):
    [test] = dented[1].compare_groups(["control"] * 20 + ["patient"] * 20)
    _, y, x = test.surfaces[0].vertices.T
    assert (test.title, test.p_value) == ("patient vs control", pytest.approx(0, abs=0.005))
    assert test.significant[(y > 0) & (abs(x) < 3)].all()
    assert test.significant[(y < 0) | (abs(x) > 9)].mean() < 0.03
    assert test.difference[(y > 0) & (abs(x) < 3)].mean() == pytest.approx(-1.5, abs=0.4)
    [other] = dented[1].compare_groups(["control"] * 20 + ["patient"] * 20, reference_group="Patient")
    assert other.difference == pytest.approx(-test.difference, abs=1e-4)


def test_the_unit_of_length_changes_no_p_value(dented):
    sides = np.arange(40) % 2
    [plain], [tiny] = (
        each.compare_groups(sides) for each in (dented[1], shapeodds.cluster(dented[0], 1, 2**-16, smoothness=2**-64))
    )
    assert tiny.p_values == pytest.approx(plain.p_values, abs=0.04)
    assert tiny.difference * 2**16 == pytest.approx(plain.difference, abs=0.01)


def test_a_pair_among_many_groups_can_be_significant_and_whoever_is_left_out_is_named(dented):
    kinds = [*"aaaaaaaaaaaaaabbbccc", *"ddddddddddddddeee", "f", None, None]
    found = dented[1].compare_groups(kinds, permutations=100)
    assert groups.holm([each.p_value for each in found[1:]]).min() < 0.05
    assert "masks[38]" in found[0].notes[0]


def test_random_groups_give_uniform_p_values(dented):
    splits = (np.random.default_rng(seed).permutation(40) % 2 for seed in range(150))
    found = [dented[1].compare_groups(each, permutations=100)[0] for each in splits]
    for values in ([each.p_value for each in found], [each.p_values.min() for each in found]):
        assert np.quantile(values, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.1)


def test_a_covariate_that_explains_the_difference_removes_it():
    rng, sick = np.random.default_rng(1), np.arange(40) // 20
    ages = rng.uniform(20, 60, 40) + 20 * sick
    clusters = shapeodds.cluster([egg(rng, 14 + age / 7) for age in ages], 1, smoothness=1)
    [plain], [adjusted] = (clusters.compare_groups(sick, each) for each in ({}, {"age": ages, "sex": "fm" * 20}))
    assert plain.p_value < 0.01
    assert plain.difference.max() == pytest.approx((ages[20:].mean() - ages[:20].mean()) / 7, rel=0.15)
    assert adjusted.p_value > 0.05
    assert abs(adjusted.difference).max() < 0.4
    with pytest.raises(ShapeOddsError, match="covariates alone"):
        clusters.compare_groups(sick, {"site": ["a"] * 20 + ["b"] * 20})


def test_the_p_value_of_one_place_is_that_of_ordinary_least_squares():
    rng, indicators = np.random.default_rng(0), np.eye(3)[np.arange(60) % 3, 1:]
    covariates = rng.standard_normal((60, 2)) + indicators
    values = covariates @ [[2.0], [1.0]] + 0.5 * indicators[:, :1] + rng.standard_normal((60, 1))
    nuisance, effect = groups._bases(indicators, covariates, "abc")
    residuals = groups._residuals(values, nuisance)
    p, _ = groups._permutation_test(residuals, [], nuisance[:, 1:], effect, np.ones(1), 4000, 0, lambda *_: None)
    full, reduced = (sm.OLS(values, sm.add_constant(x)).fit() for x in (np.c_[covariates, indicators], covariates))
    assert p == pytest.approx(full.compare_f_test(reduced)[1], abs=0.02)
    assert groups.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx(
        multipletests([0.04, 0.01, 0.03, 0.6], method="holm")[1]
    )


def test_a_thicker_wall_shows_on_its_inner_side_among_hearts_of_very_different_sizes():
    rng, radii = np.random.default_rng(0), np.linspace(11, 20, 8)
    walls = {"normal": 3, "other": 3, "thick": 4.5}
    given = [heart(f"{kind}{r:.0f}", rng, wall, r) for kind, wall in walls.items() for r in radii]
    table = {"name": [each.name for each in given], "kind": np.repeat(list(walls), 8).tolist()}
    options = {"subjects": "s.csv", "group": "kind", "covariates": "volume", "n_clusters": 2, "smoothness": 1}
    result = clustering.analyse(given, table, **options)
    found = result.table("groups")
    assert found["comparison"] == ["all groups", "other vs normal", "thick vs normal", "thick vs other"]
    assert max(found["p_adjusted"][2:]) < 0.01
    assert abs(result.surface("difference-other-vs-normal-wall").scalars[0].values).max() < 0.5
    wall, cavity = (result.surface(f"difference-thick-vs-normal-{name}") for name in ("wall", "cavity"))
    inner = np.linalg.norm(wall.vertices - wall.vertices.mean(axis=0), axis=1) < 13.3
    difference = wall.scalars[0].values
    means = difference[inner].mean(), difference[~inner].mean(), cavity.scalars[0].values.mean()
    assert means == pytest.approx((1.5, 0, -1.5), abs=0.25)
    thick, normal = (result.image(f"probability-group-{name}-wall").values.sum() for name in ("thick", "normal"))
    assert thick / normal == pytest.approx(4.5 * (31 - 4.5) / (3 * (31 - 3)), rel=0.05)
    counts = result.table("clusters_by_group")
    assert np.add(counts["cluster_1"], counts["cluster_2"]).tolist() == counts["n_group"] == [8] * 3
