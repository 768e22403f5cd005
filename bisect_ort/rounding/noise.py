"""Writes the nodes that move one value a little, in the copy of a slice that measures its allowance."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from bisect_ort.graph.case import Array
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.walk import opsets_of, unused_name
from bisect_ort.rounding.error_budget import ErrorBudget

# From this opset on, the CPU provider may have no kernel that draws random numbers. The noise then comes from a table.
FIRST_WITHOUT_RANDOM_NUMBERS = 22
_OPSET_OF_EVERY_RUNTIME = 17
_TABLE = 4099  # elements; a prime, so that it falls on other places in every row


@dataclass(frozen=True)
class Draw:
    """One way to nudge every value. Each has an opposite, so a value near a step crosses it in one of the two."""

    seed: int
    is_opposite: bool = False
    size: float = 1  # in error budgets
    is_one_sided: bool = False  # as on a device that rounds towards zero. In a sum that adds up, where chance cancels.
    with_sums: bool = True  # a long sum is nudged further than a short one


class NodeWriter:
    """Collects new nodes and constants, and keeps track of the names and element types of their values."""

    def __init__(self, taken: set[str], elements: dict[str, int]) -> None:
        self.nodes: list[NodeProto] = []
        self.elements, self.made = elements, set[str]()
        self._taken, self._constants = taken, dict[tuple[str, bytes], tuple[str, Array]]()

    def new_value(self, like: str) -> str:
        name = unused_name(f"{like}/nudge", self._taken)
        self.elements[name] = self.elements.get(like, 0)
        return name

    def add(self, op_type: str, *inputs: str | Array, element: int | None = None, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result.

        That has the first input's type, unless `element` gives one.
        """
        name = unused_name(f"nudge {len(self._taken)}", self._taken)
        operands = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.elements[name] = element or attributes.get("to") or self.elements.get(operands[0], 0)
        self.made.add(name)
        self.nodes.append(helper.make_node(op_type, operands, [name], **attributes))
        return name

    def as_full_float(self, value: str) -> str:
        """Casts a half-precision value to float32, which has every kernel, and returns the name to use."""
        is_narrow = self.elements[value] in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return self.add("Cast", value, to=TensorProto.FLOAT) if is_narrow else value

    def give(self, value: str, result: str) -> None:
        """Adds a node that writes `value` to the name `result`, with a Cast if their types differ."""
        is_cast = self.elements[value] != self.elements[result]
        attributes: dict[str, Any] = {"to": self.elements[result]} if is_cast else {}
        self.nodes.append(helper.make_node("Cast" if is_cast else "Identity", [value], [result], **attributes))
        self.made.add(result)

    def number(self, number: float | Array, like: str) -> Array:
        """Returns a constant in the element type of the value `like`."""
        return np.asarray(number, helper.tensor_dtype_to_np_dtype(self.elements[like]))

    def finish(self, model: ModelProto) -> None:
        """Adds the constants to the model, and ONNX's own opset if it had operators of other domains only."""
        if "" not in opsets_of(model):
            model.opset_import.add(domain="", version=_OPSET_OF_EVERY_RUNTIME)
        for name, array in self._constants.values():
            add_initializer(model, name, array)

    def _constant(self, array: Array) -> str:
        if (key := (f"{array.dtype}{array.shape}", array.tobytes())) not in self._constants:
            self._constants[key] = unused_name(f"nudge {len(self._taken)}", self._taken), array
            self.elements[self._constants[key][0]] = helper.np_dtype_to_tensor_dtype(array.dtype)
        return self._constants[key][0]


class NoiseWriter(NodeWriter):
    """Writes the nudges of one draw. A value gets the same noise at every size, and whatever else the copy holds."""

    def __init__(self, draw: Draw, opset: int, taken: set[str], elements: dict[str, int]) -> None:
        super().__init__(taken, elements)
        self._draw, self._opset = draw, opset

    def nudge(self, source: str, result: str, budget: ErrorBudget, operands: tuple[str, ...] = ()) -> None:
        """Writes `result` as `source` with noise.

        The noise is a factor, which keeps zeros, infinities and signs. A gated bound is a share of the `operands`.
        """
        draw, value = self._draw, self.as_full_float(source)
        shift = "Sub" if draw.is_opposite else "Add"
        low, high = (
            (budget.one_sided / 4, budget.one_sided / 2) if draw.is_one_sided else (-budget.result, budget.result)
        )
        if high:
            factor = self.add("Exp", self._noise(value, low, high, f"{result} factor"))
            value = self.add("Div" if draw.is_opposite else "Mul", value, factor)
        if budget.bound:
            error = self._up_to(budget.bound, value, f"{result} bound")
            if budget.is_gated:
                magnitude = self.add("Sum", *(self.add("Abs", self.as_full_float(name)) for name in operands))
                error = self.add("Mul", error, magnitude)
            value = self.add(shift, value, error)
        if budget.bound_of_largest:
            largest = self.add("ReduceMax", self.add("Abs", value), keepdims=0)
            error = self.add("Mul", self._up_to(budget.bound_of_largest, value, f"{result} largest"), largest)
            value = self.add(shift, value, error)
        self.give(value, result)

    def _up_to(self, bound: float, like: str, label: str) -> str:
        """Writes noise within a bound.

        The one-sided draw puts every element at it, so that none is missed by chance.
        """
        return self._noise(like, 0.99 * bound if self._draw.is_one_sided else -bound, bound, label)

    def _noise(self, like: str, low: float, high: float, label: str) -> str:
        """Writes numbers between `low` and `high`, times the size of the draw, in the shape and type of `like`."""
        seed = zlib.crc32(f"{self._draw.seed} {label}".encode()) >> 8
        low, high = float(low * self._draw.size), float(high * self._draw.size)
        if self._opset < FIRST_WITHOUT_RANDOM_NUMBERS:
            return self.add("RandomUniformLike", like, low=low, high=high, seed=float(seed))

        table = self.number(np.random.default_rng(self._draw.seed).uniform(low, high, _TABLE), like)
        start = np.array([seed % _TABLE], np.int64)
        end = self.add("Add", self.add("Size", like, element=TensorProto.INT64), start)
        repeats = self.add("Add", self.add("Div", end, np.array([_TABLE], np.int64)), np.ones(1, np.int64))
        flat = self.add("Slice", self.add("Tile", table, repeats), start, end)
        return self.add("Reshape", flat, self.add("Shape", like, element=TensorProto.INT64), allowzero=1)
