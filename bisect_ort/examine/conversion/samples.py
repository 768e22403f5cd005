"""Reads the inner values of a model a few at a time, so that they are never all held at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bisect_ort.graph.case import Array, Feed
from bisect_ort.graph.types import is_float
from bisect_ort.slicing.recorder import Recorder

BATCH_BYTES = 64 * 1024**2
FIRST_BATCH, LARGEST_BATCH = 8, 128
SAMPLED = 256  # elements
T = TypeVar("T")


class Batches:
    """Cuts a list into batches, whose length adapts to the size of the values that the last one took."""

    def __init__(self) -> None:
        self._length = FIRST_BATCH

    def of(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        start = 0
        while batch := items[start : start + self._length]:
            start += len(batch)
            yield batch

    def took(self, feeds: Sequence[Sequence[Feed]]) -> None:
        taken = sum(feed.nbytes for runs in feeds for feed in runs)
        self._length = max(1, min(2 * self._length, LARGEST_BATCH, self._length * BATCH_BYTES // (taken + 1)))


@dataclass(frozen=True)
class Sample:
    """A few elements of a float tensor. Two tensors of one shape are sampled at the same places."""

    shape: tuple[int, ...]
    elements: Array

    @classmethod
    def of(cls, array: Array) -> "Sample":
        places = np.random.default_rng(0).integers(0, max(array.size, 1), min(array.size, SAMPLED))
        return cls(array.shape, array.reshape(-1)[np.sort(places)].astype(np.float64))

    def distance(self, other: "Sample") -> float:
        """Returns a number near 0 for the same tensor, and above 1 for an unrelated one."""
        if self.shape != other.shape or not self.elements.size:
            return np.inf
        with np.errstate(all="ignore"):
            smaller = min(np.linalg.norm(self.elements), np.linalg.norm(other.elements))
            return float(np.nan_to_num(np.linalg.norm(self.elements - other.elements) / smaller, nan=np.inf))


def samples_of(recorder: Recorder, names: Sequence[str]) -> dict[str, Sample]:
    """Samples the float tensors among `names`, which are in running order, as far as the model runs."""
    samples, batches = {}, Batches()
    for batch in batches.of(names):
        values = recorder.values(batch) or {}
        batches.took(list(values.values()))
        for name, feeds in values.items():
            if (feed := feeds[0]).shape is not None and feed.dtype is not None and is_float(feed.dtype):
                samples[name] = Sample.of(np.asarray(feed.load()))
    return samples
