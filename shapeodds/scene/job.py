"""An analysis of nodes in three steps: read, compute away from MRML, and write the Result as nodes in one folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import ShapeOddsError
from ..progress import Progress
from ..result import Result
from . import record
from .fingerprints import fingerprint
from .models import MODEL_NODE
from .mrml import (
    Node,
    Scene,
    all_or_nothing,
    enable_conversions,
    home,
    is_segmentation,
    is_study,
    items_under,
    link_to_scan,
    new_folder,
    one_line,
    place,
    reference_volume,
)
from .output import Names, Output, add_node, add_parts, load_output
from .record import CASE, FOLDER, NAME, SCAN, SOURCE, parts


@dataclass(frozen=True)
class Job:
    """An analysis whose inputs have been read. Make it and `write` on the main thread; `compute` on any."""

    compute: Callable[[Progress | None], Result]
    """Works on copies of the inputs and never touches MRML."""
    sources: Sequence[Node]
    mrml_scene: Scene
    reference: Node | None = None
    """The scan, if it is not the one that the sources refer to."""

    basis: Output | None = None
    """The result that this one follows up."""
    name: str = ""
    """What to call the result, if its sources do not say."""
    hidden: bool = False
    """Whether the result's segmentations start hidden, as those of different patients must."""
    inputs: dict[Node, str] = field(init=False)
    """The fingerprint of each node as it was read."""

    def __post_init__(self) -> None:
        followed = list(self.basis.segmentations.values())[:1] if self.basis else []
        object.__setattr__(self, "inputs", {node: fingerprint(node) for node in [*self.sources, *followed]})

    def write(self, result: Result, *, replace: Output | None = None) -> Output:
        output = write(result, self.mrml_scene, sources=self.sources, reference=self.reference, replace=replace)
        output.depend_on(self.inputs, self.basis)
        output.record.SetAttribute(CASE, one_line(self.name) or None)
        for node in output.segmentations.values() if self.hidden else ():
            node.SetDisplayVisibility(False)
        return output

    def run(self, progress: Progress | None = None, replace: Output | None = None) -> Output:
        """Compute and write."""
        return self.write(self.compute(progress), replace=replace)


def scene_of(nodes: Sequence[Node]) -> Scene:
    """Return the one scene that holds `nodes`."""
    if not nodes:
        raise ShapeOddsError("No nodes were given.")
    for node in nodes:
        if not hasattr(node, "GetScene"):
            raise ShapeOddsError(f"Expected a node of the scene, not {node!r}. For paths, use shapeodds.files.")
        if node.GetScene() is None or node.GetScene() is not nodes[0].GetScene():
            raise ShapeOddsError(f"'{node.GetName()}' is not in the scene. All inputs must be in one scene.")
    return nodes[0].GetScene()


def write(
    result: Result,
    mrml_scene: Scene,
    *,
    sources: Sequence[Node] = (),
    reference: Node | None = None,
    replace: Output | None = None,
) -> Output:
    """Add a result to a scene. If that fails, the scene is as it was.

    Parameters
    ----------
    sources : sequence of nodes
        The inputs. The folder goes beside them, and segmentations refer to their scan. In a DICOM study,
        segmentations go beside the folder, since Slicer only exports a study's own children.
    reference : volume node, optional
        The scan. By default it is the one that the inputs refer to.
    replace : Output, optional
        An earlier result to remove, unless the user has edited it or it is among the inputs.
    """
    with replacing([load_output(replace)] if replace else [], mrml_scene, [*sources, reference]) as leaving:
        return add_result(result, mrml_scene, sources, reference, leaving)


@contextmanager
def replacing(earlier: Sequence[Output], mrml_scene: Scene, inputs: Sequence[Node]) -> Iterator[set[Node | int]]:
    """Remove those `earlier` results that may go, once the block has succeeded. Yield their nodes and folders."""
    needed = set(inputs)
    going = [
        each for each in earlier if each.mrml_scene is mrml_scene and needed.isdisjoint(each.nodes) and not each.edited
    ]
    with all_or_nothing(mrml_scene):
        yield {thing for each in going for thing in [*each.nodes, each.folder]}
    for each in going:
        each.remove()


def add_result(
    result: Result, mrml_scene: Scene, sources: Sequence[Node], reference: Node | None, leaving: set[Node | int]
) -> Output:
    """Add a result's nodes, under names that only the nodes and folders that are `leaving` may also have."""
    sources = [node for node in sources if node.GetScene() is mrml_scene]  # One may have been deleted meanwhile.
    if reference is None or reference.GetScene() is not mrml_scene:
        reference = reference_volume(sources)
    enable_conversions()
    hierarchy, parent = mrml_scene.GetSubjectHierarchyNode(), home(mrml_scene, sources, reference)
    siblings = set(items_under(hierarchy, parent, recursive=False)) - leaving
    title = Names(map(hierarchy.GetItemName, siblings)).claim(f"ShapeOdds {result.analysis}")
    taken = Names(node.GetName() or "" for node in mrml_scene.GetNodes() if node not in leaving)
    folder = new_folder(hierarchy, title, parent)
    hierarchy.SetItemAttribute(folder, FOLDER, result.analysis)
    shown = add_parts(mrml_scene, parts(result), folder, taken)
    for node in filter(is_segmentation, shown.values()):
        if is_study(hierarchy, parent):
            place(hierarchy, node, parent)
        link_to_scan(node, sources, reference)
    kept = add_node(mrml_scene, MODEL_NODE, "ShapeOdds record", folder, taken)
    kept.SetAttribute(NAME, title)
    kept.SetDescription(one_line(" ".join([result.conclusion, *result.notes])))
    for role, node in [*shown.items(), *((SOURCE, source) for source in sources)]:
        kept.AddNodeReferenceID(role, node.GetID())
    kept.SetNodeReferenceID(SCAN, reference and reference.GetID())
    record.store(kept, result)
    return Output(kept)
