"""What a maker draws from, what it returns, and the list of makers."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import DTypeLike

from bisect_ort.graph.case import Array
from bisect_ort.graph.walk import RUNTIME_DOMAIN

OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 17, 18, 18, 19, 21, 21, 23)
FLOATS = ("float32", "float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
ANY = (*NUMBERS, "bool", "int16")
INDICES = ("int32", "int64")
BYTES = ("int8", "uint8")

Shape = Sequence[int]
# Attributes by name. One that names an input at the drawn opset becomes that input. Three names are special:
# "outputs" names the outputs, "reads" has the values that bodies read as outer0, outer1 and so on, and "wrapper" is a
# function from the node's link to a last node, for a result that is no tensor.
Settings = dict[str, Any]
# The inputs of a node, each an array, `Stored`, a `Link` or None, and its settings.
Made = tuple[list[Any], Settings]


@dataclass
class Stored:
    """An input that the model holds as a constant."""

    array: Any


class Fixed(Stored):
    """A constant that is part of a pattern, such as the half in Gelu, so a survey never feeds it."""


@dataclass
class Link:
    """An input that an earlier node of a chain computes. Nodes that are given the same link or array share it."""

    op_type: str
    inputs: list[Any]
    settings: Settings


@dataclass
class Part:
    """One of the outputs of a link that has several."""

    link: Link
    number: int


def element_type(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def runtime(*op_types: str) -> list[str]:
    """Returns the full names of ONNX Runtime's own operators."""
    return [f"{RUNTIME_DOMAIN}.{op_type}" for op_type in op_types]


def replaced(shape: Shape, axis: int, size: int) -> list[int]:
    """Returns the shape with another size on that axis."""
    return [size if each == axis % len(shape) else old for each, old in enumerate(shape)]


class Draw(random.Random):
    """The random choices of one model for the tests of rewrites, which has empty tensors and NaN at times.

    A survey calls the same makers with a `WideDraw`. The methods from `vary` on are where it draws and this does not.
    """

    is_wide = False
    is_plain = False  # whether to draw the form that exporters mostly write
    is_deep = False  # whether to draw more than five axes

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

    def shape(self, least: int = 0, most: int = 5, deepest: int | None = None) -> list[int]:
        """Returns sizes. A deep model has up to `deepest` of them: by default nine, unless `most` is below five."""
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

    def pick(self, usual: Any, *others: Any) -> Any:
        """Returns any of the values, but the first in a plain model."""
        return usual if self.is_plain else self.choice([usual, *others])

    def mask(self, shape: Shape, share: float = 0.5) -> Array:
        return np.asarray(self.numpy.random(shape) < share)

    def vary(self, usual: Any, *others: Any) -> Any:
        """Returns the first value, or in a survey any."""
        return usual

    def more(self, **choices: Sequence[Any]) -> Settings:
        """Returns, in a survey, some of the settings, each with one of its values."""
        return {}

    def prefer(self, opset: int) -> None:
        """Raises the opset, except in a survey, which leaves out the attributes that an older one lacks."""
        self.since(opset)

    def dtype(self, usual: Sequence[str] = (), of: int | str = 0, among: Sequence[str] = ()) -> str:
        """Returns a usual type or float32. A survey draws once from what the schema allows, and `among` too.

        `of` is the position of an input, or the name of a type constraint.
        """
        return self.choice(usual) if usual else "float32"

    def count(self, usual: int = 2) -> int:
        """Returns that size, or in a survey any that is neither empty nor large."""
        return usual

    def length(self, usual: int = 2) -> int:
        """Returns that size, or in a survey any that is not empty."""
        return usual

    def extent(self, usual: int = 2) -> int:
        """Returns that size, or in a survey any."""
        return usual

    def filled(self, shape: Shape) -> list[int]:
        """Returns a like shape that is not empty."""
        return [size + 1 for size in shape]


Maker = Callable[[Draw], Made]
MAKERS: dict[str, Maker] = {}  # all that a survey draws
PROOF_MAKERS: dict[str, Maker] = {}  # those on which the tests prove rewrites


def makes(*formulas: str) -> Callable[[Maker], Maker]:
    """Lists a maker for operators, or for the formulas of chains."""

    def register(maker: Maker) -> Maker:
        PROOF_MAKERS.update(dict.fromkeys(formulas, maker))
        MAKERS.update({formula: maker for formula in formulas if formula not in MAKERS})
        return maker

    return register


def surveys(*formulas: str) -> Callable[[Maker], Maker]:
    """Lists a maker for surveys alone. An operator that is newer than the installed onnx is passed over."""

    def register(maker: Maker) -> Maker:
        MAKERS.update({formula: maker for formula in formulas if not formula.isalnum() or onnx.defs.has(formula)})
        return maker

    return register
