"""A result in a scene: finding it, its nodes, telling whether the user has edited it, and changing or removing it."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

from ..errors import ShapeOddsError
from ..result import Result
from . import record
from .fingerprints import fingerprint, is_same
from .mrml import (
    Node,
    Scene,
    case_name,
    is_abandoned,
    items_under,
    nodes_of,
    one_line,
    parent_of,
    place,
    references,
    remove_folder,
    remove_node,
)
from .read import read_segmentation
from .record import BASIS, CASE, CHECKSUM, FOLDER, INPUT, NAME, OUTLINES, SOURCE, WRITERS, Writer, parts
from .tables import CHART_NODE, chart_data, chart_helpers
from .volumes import unused_color_tables


class Output:
    """A Result and its nodes. All its state is in the scene, so it can be had again with `load_output`.

    Attributes
    ----------
    record : vtkMRMLModelNode
        Holds the exact Result and refers to the other nodes. Keep a node reference to it to find them later.
    """

    def __init__(self, record_node: Node) -> None:
        self.record = record_node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and other.record is self.record

    def __hash__(self) -> int:
        return hash(self.record)

    def __repr__(self) -> str:
        return f"<ShapeOdds {self.result.analysis}: {self.result.conclusion}>"

    @property
    def result(self) -> Result:
        """The Result at full precision, whatever has happened to the nodes that show it."""
        return record.load(self.record)

    @property
    def analysis(self) -> str:
        return self.record.GetAttribute(record.ANALYSIS)

    @property
    def mrml_scene(self) -> Scene | None:
        """None once the result has been deleted."""
        return self.record.GetScene()

    def require_scene(self) -> Scene:
        if self.mrml_scene is None:
            raise ShapeOddsError("This result has been deleted from the scene. Run the analysis again.")
        return self.mrml_scene

    @property
    def folder(self) -> int:
        """The subject-hierarchy item of the folder, or 0 if there is none any more."""
        if self.mrml_scene is None:
            return 0
        item = parent_of(self.record)
        return item if self.mrml_scene.GetSubjectHierarchyNode().GetItemAttribute(item, FOLDER) else 0

    @property
    def images(self) -> dict[str, Node]:
        """The volume nodes by the name of their image. As in the next four, nodes that were deleted are absent."""
        return self._nodes("images")

    @property
    def segmentations(self) -> dict[str, Node]:
        return self._nodes("segmentations")

    @property
    def surfaces(self) -> dict[str, Node]:
        return self._nodes("surfaces")

    @property
    def tables(self) -> dict[str, Node]:
        return self._nodes("tables")

    @property
    def charts(self) -> dict[str, Node]:
        return self._nodes("charts")

    @property
    def nodes(self) -> list[Node]:
        """Every node of the result but display and storage nodes."""
        roles = map(self.record.GetNthNodeReferenceRole, range(self.record.GetNumberOfNodeReferenceRoles()))
        shown = [node for role in roles if role.startswith("ShapeOdds.") for node in references(self.record, role)]
        return [*shown, *(helper for node in shown for helper in chart_helpers(node)), self.record]

    @property
    def sources(self) -> list[Node]:
        """The input nodes that are still in the scene."""
        return references(self.record, SOURCE)

    @property
    def cases(self) -> dict[str, "Output"]:
        """For a cohort, the result of each case that is still in the scene."""
        return {node.GetAttribute(CASE): Output(node) for node in references(self.record, CASE)}

    @property
    def basis(self) -> "Output | None":
        """The result that this one follows up, such as the consensus of a score, if that is still in the scene."""
        node = self.record.GetNodeReference(BASIS)
        return Output(node) if node else None

    @property
    def name(self) -> str:
        """What it is a result of: its case, its one input, or else the name of its folder. A user's name wins."""
        hierarchy, sources = self.require_scene().GetSubjectHierarchyNode(), self.sources
        title = hierarchy.GetItemName(self.folder) if self.folder else self.record.GetAttribute(NAME)
        if title != self.record.GetAttribute(NAME):
            return title
        if case := self.record.GetAttribute(CASE):
            return case
        if cases := references(self.record, CASE):
            return f"{len(cases)} cases" if len(cases) > 1 else cases[0].GetAttribute(CASE)
        if self.analysis in ("consensus", "score") and sources:
            names = [name for node in sources if (name := node.GetName())] if self.basis else []
            return ": ".join(filter(None, [case_name(self.basis.sources if self.basis else sources), ", ".join(names)]))
        return sources[0].GetName() if len(sources) == 1 else title

    def refers_to(self, node: Node) -> bool:
        """Say whether a node is a part of the result, an input, or its scan."""
        return bool(self.record.HasNodeReferenceID(None, node.GetID()))

    @property
    def outdated(self) -> list[str]:
        """Why it is out of date: a sentence on each input that has changed since. A deleted rater is no change."""
        roles = [name for name in self.record.GetAttributeNames() if name.startswith(INPUT)]
        reasons = [
            f"{node.GetName()} has changed."
            for role in roles
            if (node := self.record.GetNodeReference(role))
            and not is_same(fingerprint(node), self.record.GetAttribute(role))
        ]
        if self.record.GetAttribute(BASIS) and self.basis is None:
            reasons.append(f"Its {self.record.GetAttribute(BASIS)} result has been replaced or deleted.")
        return [*reasons, *(self.basis.outdated if self.basis else [])]

    def depend_on(self, inputs: Mapping[Node, str], basis: "Output | None" = None) -> None:
        """Note what the result was made of: nodes, each with its fingerprint then, and an earlier result."""
        for number, (node, then) in enumerate(inputs.items()):
            if node.GetScene() is self.mrml_scene:
                self.record.SetNodeReferenceID(f"{INPUT}{number}", node.GetID())
                self.record.SetAttribute(f"{INPUT}{number}", then)
        if basis:
            self.record.SetAttribute(BASIS, basis.analysis)
            self.record.SetNodeReferenceID(BASIS, basis.mrml_scene and basis.record.GetID())

    @property
    def edited(self) -> bool:
        """Whether the user has changed, renamed, moved or added to it. Changes to the display do not count."""
        try:
            return not self.folder or is_edited(self.record, self.result, self.folder, self.nodes)
        except ShapeOddsError:
            return True  # Without its record there is no telling.

    def update(self, result: Result) -> None:
        """Show a changed version of the result in the same nodes, without that counting as an edit.

        Only parts that are not the very objects of `self.result` are written. A segmentation may change in its masks.
        Parts may be added or dropped at the end of their list.

        Raises
        ------
        ShapeOddsError
            If the user has edited a node that would change. Nothing is written then.
        """
        mrml_scene = self.require_scene()
        before, after = ({role: part for role, _, part in parts(each)} for each in (self.result, result))
        if any(before[role].name != after[role].name for role in before.keys() & after.keys()):
            raise ValueError("An update must keep the parts of the result in their places.")
        changed = [
            (node, writer, part, after.get(role))
            for role, writer, part in parts(self.result)
            if part is not after.get(role) and (node := self.record.GetNodeReference(role))
        ]
        for node, writer, old, _ in changed:
            if not writer.holds(node, old):
                raise ShapeOddsError(f"'{node.GetName()}' has been edited, so it is kept. Run the analysis again.")
        record.store(self.record, result)
        for node, writer, _, part in changed:
            if part is None:
                for each in [*chart_helpers(node), node]:
                    remove_node(each)
            else:
                writer.write(node, part)
        if added := [each for each in parts(result) if each[0] not in before]:
            taken = Names(node.GetName() or "" for node in mrml_scene.GetNodes())
            for role, node in add_parts(mrml_scene, added, parent_of(self.record), taken).items():
                self.record.SetNodeReferenceID(role, node.GetID())

    def remove(self) -> None:
        """Delete the result from the scene, edited or not. Other nodes in its folder stay."""
        mrml_scene, folder = self.mrml_scene, self.folder
        if mrml_scene is None:
            return
        for node in self.nodes:
            remove_node(node)
        for node in unused_color_tables(mrml_scene):
            remove_node(node)
        if folder:
            remove_folder(mrml_scene.GetSubjectHierarchyNode(), folder)

    def _nodes(self, kind: str) -> dict[str, Node]:
        found = {
            part.name: self.record.GetNodeReference(role)
            for role, writer, part in parts(self.result)
            if writer is WRITERS[kind]
        }
        return {name: node for name, node in found.items() if node is not None}


class Names:
    """Gives out node names that also differ as file names, for which Slicer drops all but plain letters and signs."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(map(self._as_file, taken))

    def claim(self, name: str) -> str:
        candidates = chain([name], (f"{name}_{number}" for number in count(1)))
        name = next(each for each in candidates if self._as_file(each) not in self._taken)
        self._taken.add(self._as_file(name))
        return name

    @staticmethod
    @lru_cache(maxsize=2**15)  # A cohort asks about every node of the scene for each case.
    def _as_file(name: str) -> str:
        """As qSlicerCoreIOManager::forceFileNameValidCharacters has it, on a file system that ignores case."""
        return re.sub(r"[^A-Za-z0-9 \-_.()$!~#'%^{}]", "", name).strip().lower()


def add_node(mrml_scene: Scene, class_name: str, name: str, folder: int, taken: Names) -> Node:
    node = mrml_scene.AddNewNodeByClass(class_name, taken.claim(one_line(name)))
    node.SetAttribute(NAME, node.GetName())
    place(mrml_scene.GetSubjectHierarchyNode(), node, folder)
    return node


def add_parts(
    mrml_scene: Scene, added: Iterable[tuple[str, Writer, Any]], folder: int, taken: Names
) -> dict[str, Node]:
    """Write parts of a result as new nodes, and return those by their roles."""
    nodes = {}
    for role, writer, part in added:
        is_chart = writer.node_class == CHART_NODE
        nodes[role] = node = add_node(mrml_scene, writer.node_class, part.name + " chart" * is_chart, folder, taken)
        writer.write(node, part)
        if is_chart:
            place(mrml_scene.GetSubjectHierarchyNode(), chart_data(node), folder)
    return nodes


def outputs(mrml_scene: Scene, analysis: str | None = None) -> list[Output]:
    """Return the results in a scene, oldest first: all, or those of one analysis such as "consensus"."""
    records = [node for node in nodes_of(mrml_scene, "vtkMRMLModelNode") if node.GetAttribute(record.FORMAT)]
    return [Output(node) for node in records if analysis in (None, node.GetAttribute(record.ANALYSIS))]


def latest(mrml_scene: Scene, analysis: str) -> Output | None:
    """Return the newest result of an analysis, if there is one."""
    return next(reversed(outputs(mrml_scene, analysis)), None)


def is_result(node: Node) -> bool:
    """Say whether a node is part of a result. A copy of one is not."""
    if not (node.GetAttribute(NAME) and node.GetScene()):
        return False
    # Panels ask this of every node, so the quick test comes first.
    referring = [each for each in outputs(node.GetScene()) if each.refers_to(node)]
    return bool(node.GetAttribute(record.FORMAT)) or any(node in output.nodes for output in referring)


def load_output(where: Output | Node | int, mrml_scene: Scene | None = None) -> Output:
    """Return a result, given any of its nodes, or its folder's item ID and the scene."""
    if isinstance(where, Output):
        return where
    if not (isinstance(where, int) or hasattr(where, "GetScene")):
        raise ShapeOddsError(f"Expected a result or one of its nodes, not {where!r}.")
    if isinstance(where, int):
        if mrml_scene is None:
            raise ShapeOddsError("A folder's item ID needs its scene too: load_output(folder, mrml_scene).")
        found = [output for output in outputs(mrml_scene) if output.folder == where]
    else:
        found = [output for output in outputs(where.GetScene()) if where in output.nodes] if where.GetScene() else []
    if not found:
        name = f"Item {where}" if isinstance(where, int) else f"'{where.GetName()}'"
        raise ShapeOddsError(f"{name} is not part of a ShapeOdds result, or the result's record has been deleted.")
    return found[0]


def is_edited(record: Node, result: Result, folder: int, own: Sequence[Node]) -> bool:
    """Say whether the folder was renamed or holds more than the `own` nodes, or one of those is not as written."""
    hierarchy = record.GetScene().GetSubjectHierarchyNode()
    places = (folder, hierarchy.GetItemParent(folder))
    return (
        hierarchy.GetItemName(folder) != record.GetAttribute(NAME)
        or any(
            hierarchy.GetItemDataNode(item) not in own and not is_abandoned(hierarchy, item)
            for item in items_under(hierarchy, folder, recursive=False)
        )
        or any(
            node.GetName() != node.GetAttribute(NAME)
            or parent_of(node) not in places
            or references(node, "transform")
            or not writer.holds(node, part)
            for role, writer, part in parts(result)
            if (node := record.GetNodeReference(role))
        )
        or any(checksum(node) != node.GetAttribute(CHECKSUM) for node in references(record, OUTLINES))
    )


def checksum(node: Node) -> str:
    """Return a short text that changes with a segmentation node's name and shapes."""
    masks = [zlib.crc32(segment.mask.voxels.tobytes()) for segment in read_segmentation(node).segments]
    return str(zlib.crc32(f"{node.GetName()} {masks}".encode()))
