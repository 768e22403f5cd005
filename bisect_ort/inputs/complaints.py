"""Reads the error with which a runtime rejects generated inputs, and proposes other inputs."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_ort.failure.failure import Failure
from bisect_ort.failure.messages import parse_message
from bisect_ort.graph.index import Index
from bisect_ort.graph.types import shape_of, types_in
from bisect_ort.graph.walk import nodes_in_bodies
from bisect_ort.inputs.axes import Axis, Role
from bisect_ort.inputs.maker import Maker, Recipe
from bisect_ort.units import listed

USUAL_SIZES: dict[Role, tuple[int, ...]] = {
    "length": (16000, 512, 3000, 128, 80, 1, 48000),  # a second of audio, a frame, 30 s of Whisper's features
    "side": (224, 256, 384, 512, 640, 32, 28),
    "tokens": (1, 8, 77, 128, 512),
    "past": (4,),
    "batch": (2,),
}
_LARGEST: dict[Role, int] = {"length": 1 << 20, "side": 2048, "tokens": 4096, "past": 4096, "total": 8192, "batch": 64}
_MOST_FROM_ONE_MESSAGE = 8


@dataclass(frozen=True)
class Complaint:
    """What a failure on generated inputs says about them."""

    failure: Failure
    identity: tuple[str | None, ...]  # equal for two errors that differ only in their numbers
    progress: int  # how far into the model the run got, as far as the message tells
    inputs: list[str]  # the generated ones that the failing node depends on
    numbers: list[int]  # the sizes that it mentions, and those of that node's weights


def read_complaint(maker: Maker, failure: Failure) -> Complaint:
    """Finds the node that an error names, the generated inputs that it depends on, and the sizes involved."""
    cause, index = parse_message(failure.message), Index(maker.model.graph)
    identity = (failure.kind, cause.op_type, cause.node_name, re.sub(r"\d+", "", cause.sentence))
    nodes = [
        (position, node) for position, owner in enumerate(index.nodes) for node in (*nodes_in_bodies(owner), owner)
    ]
    named = [at for at, (_, node) in enumerate(nodes) if (node.op_type, node.name) == (cause.op_type, cause.node_name)]
    if not named:
        return Complaint(failure, identity, 0, maker.generated, _numbers_in(cause.sentence))
    upstream = index.ancestors(name for at in named for name in index.writes[nodes[at][0]])
    read = {name for position in upstream for name in index.reads[position]}
    types = types_in(maker.model)
    weights = [name for name in nodes[named[0]][1].input if name in index.constants and name in types]
    sizes = [size for name in weights for size in shape_of(types[name]) or [] if isinstance(size, int)]
    inputs = [name for name in maker.generated if name in read]
    return Complaint(failure, identity, named[0], inputs, [*_numbers_in(cause.sentence), *sizes])


def _numbers_in(sentence: str) -> list[int]:
    """Returns the numbers in an error, and the element count of each shape, which is what a Reshape compares.

    The C++ condition that ORT prints before its message is skipped.
    """
    sentence = sentence.rpartition("was false.")[2]
    shapes = [re.findall(r"-?\d+", shape) for shape in re.findall(r"[{\[]([-\d, ]+)[}\]]", sentence)]
    elements = [abs(math.prod(int(size[:12]) for size in shape)) for shape in shapes]
    return [*elements, *(int(number) for number in re.findall(r"(?<![\w.])\d{1,9}(?!\w|\.\d)", sentence))]


def other_recipes(maker: Maker, recipe: Recipe, complaint: Complaint) -> Iterator[Recipe]:
    """Yields other recipes that may avoid the error, the most likely first."""
    groups = maker.groups(complaint.inputs)
    other_values = [replace(recipe, values=values) for values in ("low", "ones")]
    is_about_values = complaint.failure.kind != "error" or re.search(
        r"(?i)bounds|range|zero|negative|positive", complaint.identity[-1] or ""
    )
    if is_about_values:
        yield from other_values
    if past := maker.size_of(recipe, "past", 0):  # an input whose name does not say so may be the mask
        for group in (group for group in reversed(groups) if group[0].role == "tokens"):
            yield maker.resized(recipe, dict.fromkeys(group, past + recipe.size(group[0])))
    for group, size in itertools.islice(_sizes_that_fit(recipe, groups, complaint.numbers), _MOST_FROM_ONE_MESSAGE):
        yield maker.resized(recipe, dict.fromkeys(group, size))
    for choice in range(max(map(len, USUAL_SIZES.values()))):
        for group in sorted(groups, key=len, reverse=True):
            for size in USUAL_SIZES.get(group[0].role, ())[choice : choice + 1]:
                yield maker.resized(recipe, dict.fromkeys(group, size))
    yield from other_values


def _sizes_that_fit(recipe: Recipe, groups: list[list[Axis]], numbers: list[int]) -> Iterator[tuple[list[Axis], int]]:
    """Yields groups of axes with a new size for each, the most likely first.

    If a node got one number and wanted another, an axis may have to change by the same step or the same factor.
    """
    pairs = list(itertools.permutations([number for number in dict.fromkeys(numbers) if number > 1][:8], 2))
    votes = Counter[tuple[int, int]]()
    for number, group in enumerate(groups):
        size, role = recipe.size(group[0]), group[0].role
        for got, wanted in pairs if role != "batch" else ():
            if got == size:
                votes[number, wanted] += 8
            if size * wanted % got == 0:
                votes[number, size * wanted // got] += 4 if size % got == 0 or got % max(size, 1) == 0 else 1
            if role == "side" and len(group) > 1:  # two sides share the factor, and a class token may be counted too
                for extra in (0, 1):
                    side = size * math.sqrt((wanted - extra) / (got - extra))
                    votes[number, round(side)] += 6 if side.is_integer() else 0
            votes[number, size + wanted - got] += 1
    for (number, size), count in votes.most_common():
        if count and 0 < size <= _LARGEST[groups[number][0].role]:
            yield groups[number], size


def what_to_give(maker: Maker, complaint: Complaint) -> str | None:
    """Tells the user which sizes to give when the model took no recipe. Returns None if no size is left to choose."""
    axes = [axis for axis in maker.free_axes if axis.input in complaint.inputs]
    axes = [axis for axis in axes if axis.role != "batch" and not axis.needed] or axes
    if not axes:
        return None
    shown = axes[:4]
    where = [f"axis {axis.position}{f' ({axis.name})' if axis.name else ''} of {axis.input!r}" for axis in shown]
    shape = maker.first_recipe.shapes[shown[0].input]
    unknown = {axis.position for axis in axes if axis.input == shown[0].input}
    sizes = ",".join("SIZE" if position in unknown else str(size) for position, size in enumerate(shape))
    more = ", among others" if len(axes) > len(shown) else ""
    return (
        f"That depends on {listed(where)}{more}. Give real inputs with --inputs, or sizes that the model takes, as in "
        f"--shape {shown[0].input}={sizes}."
    )
