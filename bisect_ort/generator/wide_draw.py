"""The choices of a survey's model: wider than those of the tests of rewrites, but only where ONNX defines a result."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import Draw, Settings, Shape, Stored
from bisect_ort.graph.case import Array

OPSET_WEIGHTS = dict.fromkeys(range(7, 24), 1) | {
    11: 3,
    13: 8,
    14: 5,
    15: 2,
    16: 4,
    17: 10,
    18: 10,
    19: 4,
    20: 6,
    21: 8,
}
# Of the half that is not float32. Rare types stay rare, since the CPU provider often has no kernel to compare with.
TYPE_WEIGHTS = {"float16": 16, "float64": 5, "int64": 8, "int32": 7, "bool": 4, "int8": 2, "uint8": 2} | dict.fromkeys(
    ("int16", "uint16", "uint32", "uint64"), 1
)
RANK_WEIGHTS = (2, 3, 5, 5, 6, 3, 1)
SIZES = (1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 8, 8, 16, 32)
PLAIN_SIZES = (1, 1, 2, 3, 4, 8, 8, 16, 32)
DEEP_SIZES = (1, 2, 2, 2, 3)
LARGE_SIZES = (129, 257, 1024, 4099, 4099, 70_000)
MOST_ELEMENTS = 300_000
FIRST_WITH_NEGATIVE_AXES = 11
_WITH_FEW_KERNELS = re.compile("Random|Multinomial|EyeLike|MaxRoiPool|DepthToSpace|SpaceToDepth")  # on the CPU provider
_CHANGING_TYPES = ("Where", "Not", "QuantizeLinear", "DequantizeLinear")  # their first input is not a chain's data


class TooLargeError(Exception):
    """The sizes that were drawn multiply to too many elements."""


@cache
def schema_at(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


@cache
def operators_of(formula: str) -> list[str]:
    """Returns the operators of a formula that ONNX defines, the last node's first."""
    return [name for name in re.findall(r"[\w.]+", formula) if onnx.defs.has(name)]


@cache
def revisions_of(formula: str) -> list[list[int]]:
    """Returns the opsets that have all the operators, grouped so that none is revised within a group."""
    revisions: dict[tuple[int, ...], list[int]] = {}
    for opset in range(min(OPSET_WEIGHTS), onnx.defs.onnx_opset_version() + 1):
        schemas = [schema_at(op_type, opset) for op_type in operators_of(formula)]
        if (opset in OPSET_WEIGHTS or not revisions) and all(each and not each.deprecated for each in schemas):
            revisions.setdefault(tuple(each.since_version for each in schemas if each), []).append(opset)
    return list(revisions.values())


@cache
def allowed_types(op_type: str, opset: int, of: int | str) -> set[str]:
    """Returns the types that numpy has among those of an input or a type constraint, also inside a sequence."""
    schema = onnx.defs.get_schema(op_type, opset)
    name = of if isinstance(of, str) else schema.inputs[of].type_str
    texts = next((each.allowed_type_strs for each in schema.type_constraints if each.type_param_str == name), [name])
    names = {text.rpartition("(")[2].rstrip(")") for text in texts}
    return {{"float": "float32", "double": "float64"}.get(each, each) for each in names} & {"float32", *TYPE_WEIGHTS}


class WideDraw(Draw):
    """Each aspect is drawn apart from the others, so that comparing models shows which ones a fault needs."""

    is_wide = True

    def __init__(self, seed: int, formula: str, attempt: int = 0) -> None:
        revisions = revisions_of(formula)
        self._opsets = [opset for revision in revisions for opset in revision]
        super().__init__(0, formula, self._opsets)
        self.seed(f"{formula} {seed}")
        self.opset = self._opset_among(self.choice(revisions) if self.random() < 0.2 else self._opsets)
        self.is_plain, self.is_deep, self.may_be_odd = self.random() < 0.3, self.random() < 1 / 8, False
        self.may_be_empty = self.random() < 1 / 8
        large = self.choice(LARGE_SIZES) if self.random() < 1 / 12 else None
        self._unplaced = [0] * self.may_be_empty + ([max(large >> attempt // 4, min(LARGE_SIZES))] if large else [])
        self._room = min(64, MOST_ELEMENTS // large) if large else 8192  # for the product of all other sizes
        self._types: dict[int | str, str] = {}
        self.seed(f"{formula} {seed} {attempt}")
        self.numpy = np.random.default_rng(self.getrandbits(64))

    def _opset_among(self, opsets: Sequence[int]) -> int:
        return self.choices(opsets, [OPSET_WEIGHTS.get(opset, 1) for opset in opsets])[0]

    def since(self, opset: int) -> None:
        if self.opset < opset:
            self.opset = self._opset_among([each for each in self._opsets if each >= opset] or [opset])

    def prefer(self, opset: int) -> None:
        pass

    def dtype(self, usual: Sequence[str] = (), of: int | str = 0, among: Sequence[str] = ()) -> str:
        if of not in self._types:
            operators = operators_of(self.formula)
            if len(operators) > 1:
                operators = [each for each in operators if each not in _CHANGING_TYPES] if of == 0 else [self.op_type]
            sets = [allowed_types(each, self.opset, of) for each in operators] + [set(among)] * bool(among)
            allowed = set.intersection(*sets) if sets else set(usual or ("float32", "float16"))
            share = 0.8 if _WITH_FEW_KERNELS.match(self.op_type) else 0.55
            others = [name for name in TYPE_WEIGHTS if name in allowed]
            is_float32 = "float32" in allowed and (not others or self.random() < share)
            weights = [TYPE_WEIGHTS[name] for name in others]
            self._types[of] = "float32" if is_float32 else self.choices(others, weights)[0]
        return self._types[of]

    def count(self, usual: int = 2) -> int:
        sizes = DEEP_SIZES if self.is_deep else PLAIN_SIZES if self.is_plain else SIZES
        size = self.choice([size for size in sizes if size <= self._room])
        self._room //= size
        return size

    def length(self, usual: int = 2) -> int:
        return self._unplaced.pop() if any(self._unplaced) and self.flag() else self.count()

    def size(self) -> int:
        return self._unplaced.pop(0) if self._unplaced and self.random() < 0.6 else self.count()

    def extent(self, usual: int = 2) -> int:
        return self.size()

    def shape(self, least: int = 0, most: int = 5, deepest: int | None = None) -> list[int]:
        deepest = deepest or (9 if most >= 5 else None)
        if self.is_deep and deepest:
            lowest = min(deepest - 3, most + 1)  # so that no rank is left out between the usual and the deep ones
            rank = self.randint(lowest, deepest)
        else:
            ranks = range(least, min(most, 5) + 1)
            rank = self.choices(ranks, [RANK_WEIGHTS[each] for each in ranks])[0]
        sizes = [self._unplaced.pop() if self._unplaced else self.count() for _ in range(rank)]
        return self.sample(sizes, rank)

    def filled(self, shape: Shape) -> list[int]:
        """The empty size is kept for a later operand, such as the indices."""
        self._unplaced[:0] = [0] * (0 in shape)
        return [size or self.count() for size in shape]

    def broadcastable(self, shape: Shape) -> list[int]:
        return list(shape) if self.flag() else super().broadcastable(shape)

    def axis(self, rank: int) -> int:
        axis = self.choice([rank - 1, min(1, rank - 1)]) if self.is_plain else self.randrange(rank)
        return axis - rank * (self.opset >= FIRST_WITH_NEGATIVE_AXES and self.random() < 0.4)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        if self.is_plain and rank:
            return [self.axis(rank)]
        axes = super().axes(rank, least)
        return axes if self.opset >= FIRST_WITH_NEGATIVE_AXES and self.flag() else sorted(axis % rank for axis in axes)

    def values(self, shape: Shape, dtype: DTypeLike = "float32", size: float = 2) -> Array:
        return super().values(_checked(shape), dtype, self.choice([min(size, 2), size]))

    def finite(self, shape: Shape, dtype: DTypeLike = "float32", low: float = -1, high: float = 1) -> Array:
        return super().finite(_checked(shape), dtype, max(low, 0) if np.dtype(dtype).kind == "u" else low, high)

    def integers(self, values: Any) -> Any:
        return Stored(np.array(values, np.int64))

    def perhaps(self, **settings: Any) -> Settings:
        return {name: value for name, value in settings.items() if self.random() < (0.1 if self.is_plain else 0.5)}

    def vary(self, usual: Any, *others: Any) -> Any:
        return self.choice([usual, *others])

    def more(self, **choices: Sequence[Any]) -> Settings:
        return self.perhaps(**{name: self.choice(values) for name, values in choices.items()})


def _checked(shape: Shape) -> Shape:
    if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise TooLargeError
    return shape
