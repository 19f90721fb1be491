"""The atlases as they were given: images paired with segmentations, and every fault named before any long work."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import inputs
from ..errors import ShapeOddsError
from ..inputs import Grid, Mask, Segment, Segmentation, Volume, name_key, quoted, shared, union
from ..progress import Progress
from ..threads import each
from .options import Options

MAX_OUTSIDE = 0.1
"""The share of a label that may lie outside its image."""
MAX_PROBLEMS = 30


class Pilot(NamedTuple):
    """Images and their segmentations, in the same order."""

    volumes: Sequence[Volume]
    segmentations: Sequence[Segmentation]
    notes: list[str]


def pair(
    images: Sequence[str],
    labels: Sequence[str],
    *,
    links: Mapping[int, int] | None = None,
    keep: Sequence[str] | None = None,
) -> tuple[list[tuple[int, int]], list[str]]:
    """Pair images with segmentations by name: by the whole, or by the part that varies, as in scan_07 and seg_07.

    Returns the indices of each pair, and notes. Everything that has no partner is named in one error.

    Parameters
    ----------
    links : mapping, optional
        For nodes: the index of the image that each segmentation refers to, which serves where names do not. If
        neither says anything, nodes pair in the order given.
    keep : names of images or segmentations, optional
        Only these cases are wanted.
    """
    partners = _match_keys([name_key(name) for name in images], [name_key(name) for name in labels])
    fallbacks = {"the part of their names that varies": _match_keys(_varying_words(images), _varying_words(labels))}
    if links is not None:
        fallbacks["the volume that each segmentation refers to"] = _match_keys(
            range(len(images)), [links.get(label) for label in range(len(labels))]
        )
        if len(images) == len(labels) and not partners and not any(fallbacks.values()):
            fallbacks["their order"] = {index: index for index in range(len(images))}
    notes = []
    for way, found in fallbacks.items():
        taken = set(partners.values())
        if new := {image: label for image, label in found.items() if image not in partners and label not in taken}:
            image, label = next(iter(new.items()))
            notes.append(f'{len(new)} cases were paired by {way}, such as "{images[image]}" with "{labels[label]}".')
            partners |= new

    lone_images = [name for index, name in enumerate(images) if index not in partners]
    lone_labels = [labels[index] for index in sorted(set(range(len(labels))) - set(partners.values()))]
    if keep is not None:
        wanted = {name_key(name) for name in keep}
        known = {name_key(name) for name in (*images, *labels)}
        if unknown := [name for name in keep if name_key(name) not in known]:
            raise ShapeOddsError(f"There is no atlas called {quoted(unknown)}. There are {quoted(labels)}.")
        partners = {i: j for i, j in partners.items() if {name_key(images[i]), name_key(labels[j])} & wanted}
        lone_images, lone_labels = ([n for n in lone if name_key(n) in wanted] for lone in (lone_images, lone_labels))
    problems = [
        f"{kind} without {partner} of its own: {quoted(lone, 30)}."
        for kind, partner, lone in [("Image", "a segmentation", lone_images), ("Segmentation", "an image", lone_labels)]
        if lone
    ]
    if problems:
        raise ShapeOddsError(
            " ".join([*problems, "Give each image and its segmentation one name that no others have."])
        )
    return sorted(partners.items()), notes


def _match_keys(images: Sequence[Hashable], labels: Sequence[Hashable]) -> dict[int, int]:
    """Return the label of each image, where a key is on each side exactly once."""
    mine, theirs = Counter(images), Counter(labels)
    where = {key: index for index, key in enumerate(labels)}
    return {index: where[key] for index, key in enumerate(images) if mine[key] == theirs[key] == 1 and key != ()}


def _varying_words(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each name's words and numbers, without those that most names have."""
    words = [re.findall(r"\d+|[^\W\d_]+", name_key(name)) for name in names]
    counts = sum(
        (Counter((word, nth) for word, n in Counter(own).items() for nth in range(n)) for own in words), Counter()
    )
    keys = []
    for own in words:
        kept, seen = [], Counter[str]()
        for word in reversed(own):  # What is common comes last, as the 1 in case_1_t1 does.
            if counts[word, seen[word]] <= max(0.8 * len(names), 1):
                kept.append(str(int(word)) if word.isdecimal() else word)
            seen[word] += 1
        keys.append(tuple(kept))
    return keys


@dataclass(frozen=True, eq=False)
class Atlas:
    name: str
    index: int
    """Of its image among those given, which may be read on demand and so is not held."""
    grid: Grid
    digest: bytes
    segmentation: Segmentation
    """Has one segment for each of the database's structures."""
    source: str


@dataclass(frozen=True, eq=False)
class Database:
    volumes: Sequence[Volume]
    atlases: list[Atlas]
    """By name, so that the order in which they were given does not matter."""
    notes: list[str]

    def read(self, case: int) -> Volume:
        return self.volumes[self.atlases[case].index]

    @property
    def structures(self) -> list[Segment]:
        """One atlas's segments, for their names, colours and terminology."""
        return self.atlases[0].segmentation.segments

    @cached_property
    def layers(self) -> list[list[int]]:
        """The structures in groups that overlap in no atlas. Usually there is one."""
        masks = [[segment.mask for segment in atlas.segmentation.segments] for atlas in self.atlases]
        masks = [own for own in masks if union(own).count < sum(mask.count for mask in own)]
        layers: list[list[int]] = []
        for new in range(len(self.structures)):
            free = (one for one in layers if not any(shared(own[new], own[old]) for old in one for own in masks))
            if (layer := next(free, None)) is None:
                layers.append(layer := [])
            layer.append(new)
        return layers

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all the atlases' voxels, labels and geometry."""
        digest = hashlib.sha256()
        for atlas in self.atlases:
            masks = [segment.mask for segment in atlas.segmentation.segments]
            grids = [np.append(grid.to_world, grid.shape) for grid in (atlas.grid, atlas.segmentation.grid)]
            digest.update(atlas.digest + np.array(grids).tobytes() + repr([mask.box for mask in masks]).encode())
            digest.update(b"".join(np.packbits(mask.voxels).tobytes() for mask in masks))
        return digest.hexdigest()

    @property
    def inputs(self) -> dict[str, str]:
        return {
            f"{atlas.name} ({kind})": source
            for atlas in self.atlases
            for kind, source in (("image", atlas.source), ("segmentation", atlas.segmentation.source))
        }


def check_atlases(
    volumes: Sequence[Volume],
    segmentations: Sequence[Segmentation],
    options: Options,
    progress: Progress,
    notes: Sequence[str] = (),
) -> Database:
    """Return the database of images and their segmentations, given in the same order, or name all its faults."""
    if len(volumes) != len(segmentations):
        raise ShapeOddsError(f"There are {len(volumes)} images and {len(segmentations)} segmentations. Give pairs.")
    options.check_count(len(volumes))
    names = inputs.unique_names(segmentations)
    chosen, matched, problems = _structures(segmentations, names, options)

    def inspect(index: int, _: Progress) -> Atlas | str:
        try:
            volume = volumes[index]
            digest = checked_digest(volume)
            _check_overlap(chosen[index], volume)
        except ShapeOddsError as error:
            return str(error)
        return Atlas(names[index], index, volume.grid, digest, chosen[index], volume.source)

    found = each(inspect, sorted(range(len(names)), key=names.__getitem__), progress, "Checking the atlases")
    atlases = [atlas for atlas in found if isinstance(atlas, Atlas)]
    problems += [problem for problem in found if isinstance(problem, str)]
    in_2d, in_3d = ([atlas.name for atlas in atlases if dimensions(atlas.grid) == n] for n in (2, 3))
    if in_2d and in_3d:
        problems.append(f"2D and 3D images are mixed: {quoted(in_2d, 5)} against {quoted(in_3d, 5)}. Use one kind.")
    if problems:
        more = [f"And {len(problems) - MAX_PROBLEMS} more."] * (len(problems) > MAX_PROBLEMS)
        raise ShapeOddsError("\n".join(problems[:MAX_PROBLEMS] + more))
    read = dict.fromkeys(note for segmentation in segmentations for note in segmentation.notes)
    return Database(volumes, atlases, [*notes, *matched, *read])


def dimensions(grid: Grid) -> int:
    return sum(length > 1 for length in grid.shape)


def checked_digest(volume: Volume) -> bytes:
    """Return a fingerprint of an image's voxels, if the image can be registered."""
    values = inputs.as_volume(volume.values, f'The image "{volume.name}"')
    if dimensions(volume.grid) < 2:
        raise ShapeOddsError(f'The image "{volume.name}" is a single row of voxels. It must be 2D or 3D.')
    if values.min() == values.max():
        raise ShapeOddsError(f'The image "{volume.name}" is blank: every voxel is {values.min():g}.')
    return hashlib.sha256(np.ascontiguousarray(values).data).digest() + values.dtype.str.encode()


def _structures(
    segmentations: Sequence[Segmentation], names: list[str], options: Options
) -> tuple[list[Segmentation], list[str], list[str]]:
    """Return the segmentations with one segment for each structure, then notes, then problems."""
    notes: list[str] = []
    if options.merge and not (options.structures or options.mapping):
        members = {"merged": {name: list(range(len(s.segments))) for name, s in zip(names, segmentations, strict=True)}}
    else:
        matching = inputs.match(segmentations, structures=options.structures, mapping=options.mapping)
        members, notes = matching.structures, [note[:500] for note in matching.notes]
    problems = [] if members else ["The segmentations have no structure in common. Merge their segments, or map them."]
    columns = []
    for title, indices in members.items():
        parts = [[s.segments[i] for i in indices.get(name, [])] for name, s in zip(names, segmentations, strict=True)]
        masks = [union([segment.mask for segment in own]) for own in parts]
        if empty := [name for name, mask in zip(names, masks, strict=True) if not mask.count]:
            what = "The label" if len(members) == 1 else f'The structure "{title}"'
            problems.append(
                f"{what} is empty or missing in {quoted(empty, 30)}. Leave those cases out, or choose other structures."
            )
        model = next((own[0] for own in parts if len(own) == 1), Segment(title, Mask.empty()))
        columns.append([Segment(title, mask, model.color, model.terminology, model.label) for mask in masks])
    rows = [[column[case] for column in columns] for case in range(len(names))]
    if options.merge and len(columns) > 1:
        rows = [[Segment("merged", union([segment.mask for segment in row]))] for row in rows]
    return [replace(s, segments=row) for s, row in zip(segmentations, rows, strict=True)], notes, problems


def _check_overlap(segmentation: Segmentation, volume: Volume) -> None:
    inputs.check_geometry_conflicts(
        {f'"{segmentation.name}"': segmentation.scan_grid, f'The image "{volume.name}"': volume.grid}
    )
    to_image = inputs.index_map(segmentation.grid, volume.grid)
    for mask in (segment.mask for segment in segmentation.segments if segment.mask.count):
        some = np.flatnonzero(mask.voxels)[:: mask.count // 10_000 + 1]
        indices = np.transpose(np.unravel_index(some, mask.box.shape)) + mask.box.start
        there = indices @ to_image[:3, :3].T + to_image[:3, 3]
        outside = np.mean(((there < -0.51) | (there > np.array(volume.grid.shape) - 0.49)).any(axis=1))
        if outside > MAX_OUTSIDE:
            raise ShapeOddsError(
                f'The segmentation "{segmentation.name}" and the image "{volume.name}" do not overlap: {outside:.0%} '
                "of the label lies outside the image. Check that they are of one scan and share its origin."
            )
