"""Cuts the two models into regions at the values that they share."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bisect_ort.examine.conversion.matching import Side
from bisect_ort.failure.precision import precision_of
from bisect_ort.graph.case import Array
from bisect_ort.graph.types import is_float
from bisect_ort.graph.weights import byte_size


@dataclass(frozen=True)
class Region:
    """The nodes that compute one matched value from other matched values, in each model.

    A node that serves several, such as the quantizer of a shared input, is in each of them.
    """

    value: str  # in the converted model's names, as `sources` are
    nodes: tuple[int, ...]
    sources: tuple[str, ...]
    original_nodes: tuple[int, ...]
    original_sources: tuple[str, ...]


class Pairing:
    """The two models, the values that match between them, and the regions that those give."""

    def __init__(self, converted: Side, original: Side, matches: Mapping[str, str]) -> None:
        """Builds the regions. A match that the two models order differently is dropped: no mixture could run."""
        self.converted, self.original, self.matches = converted, original, dict(matches)
        outputs = {value.name for value in converted.recorder.case.model.graph.output}
        while True:
            self._ours_for = {theirs: ours for ours, theirs in self.matches.items()}
            self.regions = [self._region(name) for name in converted.computed if name in self.matches]
            needs = {region.value: (*region.sources, *region.original_sources) for region in self.regions}
            try:
                graphlib.TopologicalSorter(needs).prepare()
                break
            except graphlib.CycleError as error:
                del self.matches[min(error.args[1], key=lambda name: (name in outputs, name))]

    def without(self, values: Collection[str]) -> "Pairing":
        kept = {ours: theirs for ours, theirs in self.matches.items() if ours not in values}
        return Pairing(self.converted, self.original, kept)

    def _region(self, value: str) -> Region:
        nodes, sources = reaching(self.converted, value, self.matches.keys())
        original_nodes, theirs = reaching(self.original, self.matches[value], self._ours_for.keys())
        return Region(value, nodes, sources, original_nodes, tuple(self._ours_for[name] for name in theirs))

    def extra_bytes(self, region: Region) -> int:
        """Returns by how much the model grows if this region is restored."""
        sides = ((self.original, region.original_nodes), (self.converted, region.nodes))
        theirs, ours = (
            sum(byte_size(tensor) for name in constants_of(side, nodes) if (tensor := side.facts.stored(name)))
            for side, nodes in sides
        )
        return max(0, theirs - ours)

    @cached_property
    def _half(self) -> np.dtype[Any] | None:
        name = precision_of(self.converted.recorder.case.model).name
        return np.dtype(name) if name.endswith("float16") else None

    def dtype(self, value: str, original: np.dtype[Any]) -> np.dtype[Any]:
        """Returns a value's type in the converted model. Below ORT's own operators it has to be guessed."""
        if (dtype := self.converted.dtype(value)) is not None:
            return dtype
        if quantizer := self.quantizer(value):
            return quantizer[1].dtype
        return self._half if self._half is not None and is_float(original) else original

    def quantizer(self, value: str) -> tuple[Array, Array] | None:
        """Returns the scale and the zero point of integers that stand for one of the original's float values."""
        names = self.converted.quantizer_of(value) if self.matches.get(value) != value else None
        arrays = [
            array.reshape(()) for name in names or () if (array := self.converted.facts.constant(name)) is not None
        ]
        return (arrays[0], arrays[1]) if len(arrays) == 2 else None

    def as_converted(self, value: str, original: Array) -> Array:
        """Returns one of the original's values as the converted model would hold it."""
        dtype = self.dtype(value, original.dtype)
        with np.errstate(all="ignore"):
            if quantizer := self.quantizer(value):
                original = np.clip(
                    np.rint(original / quantizer[0]) + quantizer[1], np.iinfo(dtype).min, np.iinfo(dtype).max
                )
            return np.asarray(original).astype(dtype)

    def as_original(self, value: str, converted: Array) -> Array:
        if quantizer := self.quantizer(value):
            return np.asarray((converted.astype(np.float32) - quantizer[1]) * quantizer[0])
        return converted


def reaching(side: Side, value: str, matched: Collection[str]) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Returns the nodes that compute a value from matched ones, and the matched ones that they read."""
    index = side.recorder.index
    nodes = sorted(index.ancestors([value], lambda name: name != value and name in matched))
    read = dict.fromkeys(name for position in nodes for name in index.reads[position])
    return tuple(nodes), tuple(name for name in read if name in matched and name != value)


def constants_of(side: Side, nodes: Collection[int]) -> list[str]:
    index = side.recorder.index
    return list(dict.fromkeys(name for position in nodes for name in index.reads[position] if name in index.constants))
