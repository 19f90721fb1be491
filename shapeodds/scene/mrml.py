"""Nodes and the subject hierarchy, handled the same way everywhere, with or without the application."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import slicer

# VTK's wrapped classes have no type information, so these names only say what is meant.
Node = Any
Scene = Any

SEGMENTATION_NODE = "vtkMRMLSegmentationNode"
VOLUME_NODE = "vtkMRMLScalarVolumeNode"
LABELMAP = "Binary labelmap"
SURFACE = "Closed surface"
GEOMETRY = "Reference image geometry"
TERMINOLOGY = "TerminologyEntry"
_REFERENCED_INSTANCES = "DICOM.ReferencedInstanceUIDs"
_REFERENCE_VOLUME = "referenceImageGeometryRef"
LABEL = "ShapeOdds.Label"
"""The tag of a segment that came from a label map: its value there, a space, and the name that it was given."""
NO_VOTE = "ShapeOdds.NoVote"
"""The tag of a segment that is no structure, but where its rater abstained."""
READING = "ShapeOdds.Reading"
"""An attribute with what a node cannot hold of the file that it came from, such as its units, as JSON."""


def as_list(nodes: Node | Iterable[Node]) -> list[Node]:
    return list(nodes) if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]


def is_segmentation(node: Node) -> bool:
    return bool(node.IsA(SEGMENTATION_NODE))


def nodes_of(mrml_scene: Scene, class_name: str) -> list[Node]:
    # `GetNodesByClass` would leak its collection, and with it the nodes.
    return [node for node in mrml_scene.GetNodes() if node.IsA(class_name)]


def references(node: Node, role: str) -> list[Node]:
    """Return the nodes that `node` refers to in a role and that are still in the scene."""
    found = (node.GetNthNodeReference(role, index) for index in range(node.GetNumberOfNodeReferences(role)))
    return [other for other in found if other is not None]


def segments_of(segmentation: Any) -> dict[str, Any]:
    """Return the segments of a vtkSegmentation by ID, in order."""
    return {key: segmentation.GetSegment(key) for key in segmentation.GetSegmentIDs()}


def one_line(text: str) -> str:
    """Return text without the control characters that a saved scene cannot hold."""
    return re.sub(r"[\x00-\x1f]", " ", text)


def remove_node(node: Node) -> None:
    """Remove a node with its hierarchy item, display and storage nodes. Only the application does that unasked."""
    mrml_scene = node.GetScene()
    if mrml_scene is None:
        return
    helpers = references(node, "display") + references(node, "storage")
    hierarchy = mrml_scene.GetSubjectHierarchyNode()
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(item, False, False)
    for each in [node, *helpers]:
        if each.GetScene() is not None:
            mrml_scene.RemoveNode(each)


@contextmanager
def all_or_nothing(mrml_scene: Scene) -> Iterator[None]:
    """Take out the nodes and folders that the block added, if it fails."""
    hierarchy = mrml_scene.GetSubjectHierarchyNode()
    nodes, items = set(mrml_scene.GetNodes()), set(items_under(hierarchy, hierarchy.GetSceneItemID()))
    try:
        yield
    except BaseException:
        for node in set(mrml_scene.GetNodes()) - nodes:
            remove_node(node)
        for item in reversed(items_under(hierarchy, hierarchy.GetSceneItemID())):
            if item not in items:
                hierarchy.RemoveItem(item, False, False)
        raise


@contextmanager
def batch(mrml_scene: Scene) -> Iterator[None]:
    """Hold the views still during the block. Otherwise each added segmentation makes them redraw all the others."""
    mrml_scene.StartState(mrml_scene.BatchProcessState)
    try:
        yield
    finally:
        mrml_scene.EndState(mrml_scene.BatchProcessState)


@contextmanager
def modifying(node: Node) -> Iterator[None]:
    """Tell a node's observers once of all that the block changes."""
    was_modifying = node.StartModify()
    try:
        yield
    finally:
        node.EndModify(was_modifying)


def items_under(hierarchy: Node, item: int, *, recursive: bool = True) -> list[int]:
    children: list[int] = []
    hierarchy.GetItemChildren(item, children, recursive)
    return children


def converts_to_labelmap(representation: str) -> bool:
    paths = slicer.vtkSegmentationConversionPaths()
    slicer.vtkSegmentationConverter().GetPossibleConversions(representation, LABELMAP, paths)
    return paths.GetNumberOfPaths() > 0


@cache
def enable_conversions() -> None:
    """Register the rules between surfaces and label maps, as the application does when it starts.

    A vtkSegmentation only knows the rules that were registered when it was made.
    """
    if not converts_to_labelmap(SURFACE):
        factory = slicer.vtkSegmentationConverterFactory.GetInstance()
        factory.RegisterConverterRule(slicer.vtkBinaryLabelmapToClosedSurfaceConversionRule())
        factory.RegisterConverterRule(slicer.vtkClosedSurfaceToBinaryLabelmapConversionRule())
        factory.RegisterConverterRule(slicer.vtkFractionalLabelmapToClosedSurfaceConversionRule())


def parent_of(node: Node) -> int:
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    # Without the application, a node has no item until someone gives it one.
    return hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID()


def lineage(hierarchy: Node, item: int) -> list[int]:
    """Return an item and its ancestors, nearest first and the scene last."""
    items = [item]
    while items[-1] != hierarchy.GetSceneItemID():
        items.append(hierarchy.GetItemParent(items[-1]))
    return items


def place(hierarchy: Node, node: Node, parent: int) -> None:
    """Put a node under an item.

    New items start at the top and are then moved. During batch processing the application's tree does not follow
    moves, and logs an error for an item that is made beside one that was moved.
    """
    item = hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
    hierarchy.SetItemParent(item, parent)


def new_folder(hierarchy: Node, name: str, parent: int) -> int:
    folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), one_line(name))
    hierarchy.SetItemParent(folder, parent)
    return folder


def home(mrml_scene: Scene, sources: Sequence[Node], volume: Node | None) -> int:
    """Return the item under which a result of `sources` belongs: their study, or else the nearest that holds them all.

    Structure sets of one scan may each arrive in a study of their own. That of the scan, `volume`, then counts.
    """
    hierarchy = mrml_scene.GetSubjectHierarchyNode()
    lineages = [lineage(hierarchy, parent_of(node)) for node in sources] or [[hierarchy.GetSceneItemID()]]
    shared = [item for item in lineages[0] if all(item in other for other in lineages)]
    around_volume = lineage(hierarchy, parent_of(volume)) if volume else []
    return next((item for item in shared + around_volume if is_study(hierarchy, item)), shared[0])


def is_abandoned(hierarchy: Node, item: int) -> bool:
    """Say whether an item's node was deleted. Only the application then removes the item too."""
    node = hierarchy.GetItemDataNode(item)
    return node.GetScene() is None if node else not hierarchy.GetItemName(item)


def remove_folder(hierarchy: Node, folder: int) -> None:
    """Remove a folder. Whatever is left in it moves up a level."""
    for item in items_under(hierarchy, folder, recursive=False):
        if is_abandoned(hierarchy, item):
            hierarchy.RemoveItem(item, False, False)
    display = hierarchy.GetItemDataNode(folder)  # A click on the folder's eye gives it one.
    hierarchy.RemoveItem(folder, False, False)
    if display:
        remove_node(display)


def case_name(sources: Sequence[Node]) -> str:
    """Return what to call the case of some raters: the patient or folder that holds them all, or else their names."""
    if sources:
        hierarchy = sources[0].GetScene().GetSubjectHierarchyNode()
        places = lineage(hierarchy, home(sources[0].GetScene(), sources, reference_volume(sources)))[:-1]
        patients = [item for item in places if hierarchy.GetItemLevel(item) == "Patient"]
        if places:
            return " / ".join(map(hierarchy.GetItemName, dict.fromkeys([*patients, places[0]])))
    return ", ".join(node.GetName() for node in sources[:4]) + ", ..." * (len(sources) > 4)


def is_study(hierarchy: Node, item: int) -> bool:
    return hierarchy.GetItemLevel(item) == "Study"


def reference_volume(sources: Sequence[Node]) -> Node | None:
    """Return the scan that `sources` were drawn on, unless they point to several."""
    roles = (_REFERENCE_VOLUME, "AssociatedNodeID")  # The second is that of a label map exported from segments.
    volumes = {node.GetNodeReference(role) for node in sources for role in roles} - {None, *sources}
    return next(iter(volumes)) if len(volumes) == 1 else None


def link_to_scan(node: Node, sources: Sequence[Node], volume: Node | None) -> None:
    """Give a segmentation the references to its scan that DICOM SEG export needs."""
    # That exporter ignores transforms, and a result is in world coordinates: it would be exported out of place.
    if volume is None or volume.GetParentTransformNode() is None:
        hierarchy = node.GetScene().GetSubjectHierarchyNode()
        items = filter(None, map(hierarchy.GetItemByDataNode, sources))
        instances = [uid for item in items for uid in hierarchy.GetItemAttribute(item, _REFERENCED_INSTANCES).split()]
        if instances:
            item = hierarchy.GetItemByDataNode(node)
            hierarchy.SetItemAttribute(item, _REFERENCED_INSTANCES, " ".join(dict.fromkeys(instances)))
        if volume is not None:
            node.SetNodeReferenceID(_REFERENCE_VOLUME, volume.GetID())
