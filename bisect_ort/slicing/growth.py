"""How large a tensor the nodes of a case ask for. An edit that feeds them other numbers could ask for gigabytes."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.case import Array, Case, Feeds
from bisect_ort.graph.data import read_data
from bisect_ort.graph.slices import with_only_outputs
from bisect_ort.graph.walk import is_op

HARMLESS = 4096  # elements
# The operands that set the size of the result.
_SIZING = {
    "ConstantOfShape": slice(0, 1),
    "Range": slice(0, 3),
    "Resize": slice(2, 4),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "Upsample"), slice(1, 2)),
}


def sizes_asked_for(case: Case, record: Callable[[Case], list[Feeds] | None]) -> Iterator[float]:
    """Yields roughly how many elements, or copies of its input, each Expand, Tile, Range or the like asks for.

    An edit that feeds such a node other numbers could ask for gigabytes. Stop at the first large one, since computing
    the operands of the next may run it.
    """
    for node in (node for node in case.model.graph.node if is_op(node, *_SIZING)):
        names = list(filter(None, node.input[_SIZING[node.op_type]]))
        operands = {name: arrays[-1] for name, arrays in read_data(case, names).items() if arrays}
        if computed := [name for name in names if name not in operands]:
            if not (runs := record(with_only_outputs(case, computed))):
                return
            operands |= {name: np.asarray(runs[-1][name].load()) for name in computed}
        if all(operand.dtype.kind in "iuf" for operand in operands.values()):
            yield _factor(node, [np.nan_to_num(operands[name].astype(float).reshape(-1)) for name in names])


def _factor(node: NodeProto, operands: list[Array]) -> float:
    numbers = [float(number) for operand in operands for number in operand]
    if node.op_type == "Range":
        return abs((numbers[1] - numbers[0]) / numbers[2]) if len(numbers) == 3 and numbers[2] else 0
    return math.prod(max(1, abs(number)) for number in numbers)
