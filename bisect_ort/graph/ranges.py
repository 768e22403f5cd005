"""Works out between which bounds the integers of a value lie, for every input of the model.

It assumes one thing: that no axis of unknown size is longer than int32 can count.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence

from onnx import NodeProto, TensorProto, TypeProto, numpy_helper

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.operator_groups import SEARCHES
from bisect_ort.graph.types import integer_limits, shape_of
from bisect_ort.graph.value_facts import Bounds, Facts
from bisect_ort.graph.walk import is_op

LONGEST_AXIS = 2**31 - 1
_DEEPEST = 100  # nodes that are followed upwards from a value
_COPY_THE_FIRST = (
    *(
        "Identity",
        "Cast",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
        "Slice",
        "Split",
    ),
    *("Gather", "GatherElements", "GatherND", "Compress", "ReverseSequence", "DepthToSpace", "SpaceToDepth"),
)


def bounds_of(name: str, facts: Facts) -> Bounds | None:
    """Returns the least and the greatest element that a value can have, or None unless it holds integers or bools."""
    return _Analysis(facts).bounds_of(name)


def _around(numbers: Iterable[int]) -> Bounds:
    ordered = sorted(numbers)
    return ordered[0], ordered[-1]


def _largest(bounds: Bounds) -> int:
    return max(map(abs, bounds))


def _quotient(dividend: Bounds, divisor: Bounds) -> Bounds:
    if dividend[0] >= 0 and divisor[0] > 0:
        return dividend[0] // divisor[1], dividend[1] // divisor[0]
    return -_largest(dividend), _largest(dividend)


def _remainder(dividend: Bounds, divisor: Bounds) -> Bounds:
    most = max(_largest(divisor) - 1, 0)
    return 0 if min(dividend[0], divisor[0]) >= 0 else -most, most


# The bounds of a result from those of all inputs, if nothing overflows.
_RULES: dict[str, Callable[..., Bounds]] = {
    "Add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "Sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "Mul": lambda a, b: _around(x * y for x, y in itertools.product(a, b)),
    "Div": _quotient,
    "Mod": _remainder,
    "Neg": lambda a: (-a[1], -a[0]),
    "Abs": lambda a: (0, _largest(a)),
    "Sign": lambda a: (-1, 1),
    "Relu": lambda a: (0, max(a[1], 0)),
    "Trilu": lambda a, *_: _around([*a, 0]),
    "Max": lambda *each: (max(low for low, _ in each), max(high for _, high in each)),
    "Min": lambda *each: (min(low for low, _ in each), min(high for _, high in each)),
    "Concat": lambda *each: _around(itertools.chain(*each)),
    "Where": lambda _, a, b: _around([*a, *b]),
    "Range": lambda start, limit, _: _around([*start, *limit]),
}


class _Analysis:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._depth = facts, 0
        self._found: dict[str, Bounds | None] = dict(facts.fed_bounds)

    def bounds_of(self, name: str) -> Bounds | None:
        if name not in self._found:
            self._found[name] = self._within_its_type(name)
        return self._found[name]

    def _within_its_type(self, name: str) -> Bounds | None:
        """A result that may not fit its type may wrap around, and is then known only by that type."""
        element = self._facts.types.get(name, TypeProto()).tensor_type.elem_type
        if (limits := (0, 1) if element == TensorProto.BOOL else integer_limits(element)) is None:
            return None
        if self._facts.stored(name) and (array := self._facts.constant(name)) is not None:
            return (int(array.min()), int(array.max())) if array.size else (0, 0)
        node = self._facts.producer(name)
        if node is None or not is_op(node, node.op_type) or self._depth == _DEEPEST:
            return limits
        self._depth += 1
        found = self._of_result(node, name)
        self._depth -= 1
        return found if found and limits[0] <= found[0] and found[1] <= limits[1] else limits

    def _of_result(self, node: NodeProto, name: str) -> Bounds | None:
        operator, first = node.op_type, next(iter(node.input), "")
        if operator in SEARCHES or (operator == "TopK" and name != node.output[0]):
            (axis,) = attribute_of(node, "axis", [-1 if operator == "TopK" else 0])
            return 0, max(self._longest_axis(first, axis) - 1, 0)
        if operator in ("Shape", "NonZero"):
            return 0, self._longest_axis(first)
        if operator == "NonMaxSuppression":
            return 0, self._longest_axis(node.input[1])
        if operator == "ConstantOfShape":
            return _around(int(each) for a in node.attribute for each in numpy_helper.to_array(a.t).ravel())
        if operator in (*_COPY_THE_FIRST, "TopK"):
            return self.bounds_of(first)
        if operator in ("CumSum", "ReduceSum"):
            return self._of_sum(node)
        if operator == "Clip":
            return self._of_clip(node.input)
        if operator == "Pad":
            return self._by_rule(_RULES["Concat"], [first, *filter(None, node.input[2:3])], (0, 0))
        if operator in _RULES:
            return self._by_rule(_RULES[operator], list(filter(None, node.input)))
        constant = self._facts.constant(name)
        return (int(constant.min()), int(constant.max())) if constant is not None and constant.size else None

    def _by_rule(self, rule: Callable[..., Bounds], names: Sequence[str], *further: Bounds) -> Bounds | None:
        operands = list(map(self.bounds_of, names))
        return rule(*operands, *further) if operands and all(operands) else None

    def _of_clip(self, inputs: Sequence[str]) -> Bounds | None:
        bounds = self.bounds_of(inputs[0])
        for operator, limit in zip(("Max", "Min"), inputs[1:], strict=False):
            bounds = self._by_rule(_RULES[operator], [limit], bounds) if bounds and limit else bounds
        return bounds

    def _of_sum(self, node: NodeProto) -> Bounds | None:
        """Bounds a sum along one axis."""
        axes = self._facts.constant(node.input[1]) if any(node.input[1:]) else None
        if axes is None or axes.size != 1 or not (term := self.bounds_of(node.input[0])):
            return None
        return _RULES["Mul"](term, (0, self._longest_axis(node.input[0], int(axes.item()))))

    def _longest_axis(self, name: str, axis: int | None = None) -> int:
        """Returns how long this axis of a value can be, or any of its axes."""
        shape = shape_of(self._facts.types.get(name, TypeProto())) or [None]
        sizes = [shape[axis]] if axis is not None and -len(shape) <= axis < len(shape) else shape
        return max(size if isinstance(size, int) else LONGEST_AXIS for size in sizes)
