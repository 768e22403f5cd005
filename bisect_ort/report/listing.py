"""A small case as lines of text, one for each value and node, so that two cases can be compared line by line."""

import difflib
import itertools
import re

import numpy as np
from onnx import GraphProto

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.types import describe_type, shape_of
from bisect_ort.graph.walk import bodies_of, graphs_in, is_constant, required_inputs
from bisect_ort.render.text import printable
from bisect_ort.units import listed, shortened

MOST_VALUES_SHOWN = 16
MOST_LINES, MOST_CONSTANTS, LONGEST_LINE = 60, 20, 300
LONGEST_NAME, LONGEST_FORMULA = 24, 10  # of a symbolic dimension, in letters
_LARGEST_READ = 1 << 20  # elements
Side = list[tuple[str, bool]]  # the pieces of a line, each with whether the other side differs there


class ShortDimensions:
    """Shortens the long symbolic dimensions of some cases in any text. Exporters write whole formulas there."""

    def __init__(self, *cases: Case | None) -> None:
        graphs = (graph for case in cases if case for graph in graphs_in(case.model.graph))
        values = (value for graph in graphs for value in (*graph.input, *graph.value_info, *graph.output))
        sizes = (size for value in values for size in shape_of(value.type) or ())
        long = dict.fromkeys(size for size in sizes if isinstance(size, str) and _is_long(size))
        self._names = {size: f"dim{number}" for number, size in enumerate(long, start=1)}

    def __call__(self, text: str) -> str:
        for size in sorted(self._names, key=len, reverse=True):  # one formula may hold another
            text = text.replace(size, self._names[size])
        return text

    def legend(self) -> list[str]:
        names = listed(list(self._names.values()))
        return [f"The model has longer names for these symbolic dimensions: {names}."] if names else []


def _is_long(dimension: str) -> bool:
    return len(dimension) > (LONGEST_NAME if dimension.isidentifier() else LONGEST_FORMULA)


def _values(array: Array) -> str:
    if array.dtype == object or array.dtype.kind in "biu":
        return ", ".join(map(repr, array.ravel().tolist()))
    return ", ".join(f"{value:.7g}" for value in array.astype(np.complex128).real.ravel())


def _contents(case: Case) -> dict[str, str]:
    """Describes each fed or stored tensor by its type, and by its values if they are few or else by their range."""
    tensors = data_tensors(case)
    arrays = read_data(case, (tensor.name for tensor in tensors if tensor.size <= _LARGEST_READ))
    contents = {}
    for tensor in tensors:
        text = f"{'string' if tensor.dtype == object else tensor.dtype.name}[{','.join(map(str, tensor.shape))}]"
        for array in arrays.get(tensor.name, [])[-1:]:
            if 0 < array.size <= MOST_VALUES_SHOWN:
                text += f" = {_values(array)}"
            elif array.size and array.dtype != object:
                numbers = array.astype(np.complex128).real
                low, high = numbers.min(), numbers.max()
                text += f", all {low:.7g}" if low == high else f", from {low:.4g} to {high:.4g}"
        contents[tensor.name] = text
    return contents


def small_constants(case: Case) -> list[str]:
    """Lists the values of the small weights, which ONNX's notation leaves out for some types."""
    contents = _contents(case)
    small = [each for each in data_tensors(case) if not each.is_fed and 0 < each.size <= MOST_VALUES_SHOWN]
    return [shortened(f"Constant {each.name}: {contents[each.name]}", LONGEST_LINE) for each in small[:MOST_CONSTANTS]]


def _node_lines(graph: GraphProto, indent: str = "") -> list[str]:
    lines = []
    for node in (node for node in graph.node if not is_constant(node)):
        arguments = ", ".join([*node.input, *filter(None, map(attribute_text, node.attribute))])
        operator = f"{node.domain}.{node.op_type}".removeprefix(".")
        lines.append(f"{indent}{', '.join(node.output)} = {operator}({arguments})")
        lines += [line for body in bodies_of(node) for line in _node_lines(body, f"{indent}  ")]
    return lines + [f"{indent}declared {value.name}: {describe_type(value.type)}" for value in graph.value_info]


def _lines_of(case: Case, short: ShortDimensions) -> list[str]:
    contents, lines = _contents(case), [f"opset {opset_of(case.model)}"]
    for value in required_inputs(case.model):
        declared, fed = describe_type(value.type), contents.pop(value.name, "")
        text = fed if fed.startswith(declared) else ", fed ".join(filter(None, [declared, fed]))
        lines.append(f"input {value.name}: {text}")
    lines += [f"constant {name}: {text}" for name, text in contents.items()]
    lines += _node_lines(case.model.graph)
    lines += [f"output {value.name}: {describe_type(value.type)}" for value in case.model.graph.output]
    return [printable(shortened(short(line), LONGEST_LINE)) for line in lines]


def lines_of(case: Case) -> list[str]:
    """Returns the first lines of a case's listing, with long symbolic dimensions shortened."""
    return _lines_of(case, ShortDimensions(case))[:MOST_LINES]


def _paired_lines(repro: Case, twin: Case) -> list[tuple[str, str]]:
    """Pairs the lines of the two cases. Of a long listing it keeps only those that differ."""
    short = ShortDimensions(repro, twin)
    ours, theirs = _lines_of(repro, short), _lines_of(twin, short)
    pairs = [
        pair
        for _, start, end, other_start, other_end in difflib.SequenceMatcher(None, ours, theirs).get_opcodes()
        for pair in itertools.zip_longest(ours[start:end], theirs[other_start:other_end], fillvalue="")
    ]
    return pairs if len(pairs) <= MOST_LINES else [pair for pair in pairs if pair[0] != pair[1]][:MOST_LINES]


def as_diff(repro: Case, twin: Case) -> str:
    lines = ["--- fails", "+++ passes"]
    for ours, theirs in _paired_lines(repro, twin):
        marked = [(" ", ours)] if ours == theirs else [("-", ours), ("+", theirs)]
        lines += [mark + line for mark, line in marked if line]
    return "\n".join(lines)


def side_by_side(repro: Case, twin: Case) -> list[tuple[Side, Side]]:
    """Returns the lines of both cases in pairs, with the words marked in which they differ."""
    rows = []
    for pair in _paired_lines(repro, twin):
        ours, theirs = (re.findall(r"[\w.-]+|.", line) for line in pair)
        edits = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
        left = [("".join(ours[start:end]), edit != "equal") for edit, start, end, _, _ in edits if start < end]
        right = [("".join(theirs[start:end]), edit != "equal") for edit, _, _, start, end in edits if start < end]
        rows.append((left, right))
    return rows
