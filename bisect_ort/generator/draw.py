"""What a maker draws from, what it returns, and the list of makers."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.graph.case import Array

OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 17, 18, 18, 19, 21, 21, 23)
FLOATS = ("float32", "float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
ANY = (*NUMBERS, "bool", "int16")

Shape = Sequence[int]
# Attributes by name. One that names an input at the drawn opset becomes that input, and "outputs" names the outputs.
Settings = dict[str, Any]
# The inputs of a node, each an array, `Stored`, a `Link` or None, and its settings.
Made = tuple[list[Any], Settings]


@dataclass
class Stored:
    """An input that the model holds as a constant."""

    array: Any


@dataclass
class Link:
    """An input that an earlier node of a chain computes."""

    op_type: str
    inputs: list[Any]
    settings: Settings


class Draw(random.Random):
    """The random choices of one model, which has empty tensors and NaN at times."""

    def __new__(cls, *arguments: Any) -> Self:
        return super().__new__(cls)

    def __init__(self, seed: int, formula: str, opsets: Sequence[int]) -> None:
        self.formula = formula
        self.domain, _, self.op_type = formula.partition("(")[0].rpartition(".")
        super().__init__(f"{self.op_type} {seed}")
        self.opset = self.choice(opsets)
        self.may_be_empty, self.may_be_odd = self.random() < 0.25, self.random() < 0.25
        self.numpy = np.random.default_rng(seed)

    def flag(self) -> int:
        return self.randint(0, 1)

    def size(self) -> int:
        return self.choice([0, 1, 2, 3] if self.may_be_empty else [1, 2, 3])

    def shape(self, least: int = 0, most: int = 5) -> list[int]:
        return [self.size() for _ in range(self.randint(least, most))]

    def broadcastable(self, shape: Shape) -> list[int]:
        return [self.choice([size, size, 1]) for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        return [axis - rank * self.flag() for axis in self.sample(range(rank), self.randint(least, rank))]

    def values(self, shape: Shape, dtype: DTypeLike = "float32", size: float = 2) -> Array:
        """Returns small integers, or floats of about that size."""
        kind = np.dtype(dtype).kind
        if kind != "f":
            return np.asarray(self.numpy.integers(0 if kind in "ub" else -5, 2 if kind == "b" else 6, shape), dtype)
        array = np.asarray(self.numpy.normal(0, size, shape))
        if self.may_be_odd:
            array = np.where(self.numpy.random(shape) < 0.1, self.numpy.choice([np.nan, np.inf, -np.inf], shape), array)
        return array.astype(dtype)

    def finite(self, shape: Shape, dtype: DTypeLike = "float32", low: float = -1, high: float = 1) -> Array:
        return np.asarray(self.numpy.uniform(low, high, shape)).astype(dtype)

    def since(self, opset: int) -> None:
        """Raises the model's opset to at least that one."""
        self.opset = max(self.opset, opset)

    def perhaps(self, **settings: Any) -> Settings:
        """Returns each of the settings half of the time."""
        return {name: value for name, value in settings.items() if self.flag()}

    def integers(self, values: Any) -> Any:
        """Returns a shape-like operand, which is mostly a constant."""
        array = np.array(values, np.int64)
        return Stored(array) if self.random() < 0.8 else array


Maker = Callable[[Draw], Made]
MAKERS: dict[str, Maker] = {}


def makes(*formulas: str) -> Callable[[Maker], Maker]:
    """Lists a maker for operators, or for the formulas of chains."""

    def register(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(formulas, maker))
        return maker

    return register
