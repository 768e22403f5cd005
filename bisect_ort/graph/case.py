"""A model together with the inputs that it is run on."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from onnx import ModelProto

from bisect_ort.graph.walk import copy_of, operators_in, tensors_in
from bisect_ort.graph.weights import byte_size

Array = NDArray[Any]
Value = Array | list[Array] | None  # a tensor, a sequence, or an empty optional


def arrays_in(value: Value) -> list[Array]:
    """Returns the tensors of a value: one, those of a sequence, or none."""
    return [] if value is None else value if isinstance(value, list) else [value]


@dataclass(frozen=True, eq=False)
class Feed:
    """A value of an input or an output, which may be on disk until `load` is called.

    `shape` is None unless the value is a tensor. `dtype` is None for an empty sequence or optional.
    """

    checksum: str  # feeds with the same one have the same value
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...] | None
    nbytes: int
    load: Callable[[], Value]
    compute_digest: Callable[[], str]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 by which the journal knows the value. It is slow, and most outputs never need one."""
        return self.compute_digest()

    @property
    def size(self) -> int:
        """The number of elements of a tensor."""
        return math.prod(self.shape or ())

    @classmethod
    def of(cls, value: Value) -> "Feed":
        arrays = arrays_in(value)
        shape = value.shape if isinstance(value, np.ndarray) else None
        dtype, nbytes = arrays[0].dtype if arrays else None, sum(array.nbytes for array in arrays)
        checksum = _hash_of(value, xxhash.xxh3_128)
        return cls(checksum, dtype, shape, nbytes, lambda: value, lambda: _hash_of(value, hashlib.sha256))


def _hash_of(value: Value, new_hash: Callable[[bytes], Any]) -> str:
    arrays = arrays_in(value)
    result = new_hash(repr([type(value).__name__, *((a.dtype.name, a.shape) for a in arrays)]).encode())
    for array in arrays:
        result.update(ascii(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return str(result.hexdigest())


Feeds = Mapping[str, Feed]


def key_of_run(feeds: Feeds) -> tuple[tuple[str, str], ...]:
    """Returns a key that only runs with the same inputs share."""
    return tuple((name, feed.checksum) for name, feed in feeds.items())


@dataclass(frozen=True)
class Answers:
    """The expected outputs of each run of a case, when they come from another model and not from the reference."""

    runs: Sequence[Feeds]
    source: str = "the original"  # tells the answers of one model from those of another in the journal


@dataclass(frozen=True, eq=False)
class Case:
    """A model with the inputs of each run. It never changes: an edit works on `draft()` and makes a new case."""

    model: ModelProto
    runs: Sequence[Feeds]  # in order, in one session
    folder: Path  # where the model's external data lies
    synthetic: frozenset[str] = field(default_factory=frozenset)  # tensors that hold none of the user's values
    file: Path | None = None  # run this file, untouched, in place of `model`
    # Whether ONNX's shape inference may run on it in this process. ORT runs the same code, so if the reference crashed
    # while loading the model, inference could crash this process too. Slices and edits inherit this.
    may_infer: bool = True
    is_for_values: bool = False  # the tool has built it to compute values, and no verdict is passed on it
    answers: Answers | None = None  # dropped when the model or the runs change

    def draft(self) -> ModelProto:
        """Returns a copy of the model to edit."""
        return copy_of(self.model)

    def with_model(self, model: ModelProto, new_feeds: Mapping[str, Sequence[Feed]] | None = None) -> "Case":
        """Returns the case with another model, without the feeds which that model does not take.

        `new_feeds` adds or replaces inputs, and has one value for each run.
        """
        runs = []
        for number, feeds in enumerate(self.runs):
            merged = {**feeds, **{name: values[number] for name, values in (new_feeds or {}).items()}}
            runs.append({value.name: merged[value.name] for value in model.graph.input if value.name in merged})
        return replace(self, model=model, runs=runs, file=None, answers=None)

    def with_runs(self, runs: Sequence[Feeds]) -> "Case":
        return replace(self, runs=list(runs), answers=None)

    @cached_property
    def serialized(self) -> bytes:
        return self.model.SerializeToString(deterministic=True)

    @cached_property
    def digest(self) -> str:
        """A hash of the model, the inputs and whether `file` is run. It identifies the case in the journal."""
        feeds = [[(name, feed.digest) for name, feed in run.items()] for run in self.runs]
        return hashlib.sha256(self.serialized + ascii([feeds, bool(self.file)]).encode()).hexdigest()

    @cached_property
    def content_key(self) -> Hashable:
        """Identifies the model and the inputs within this process, whether or not `file` is run."""
        return self.serialized, tuple(map(key_of_run, self.runs))

    @cached_property
    def operators(self) -> list[str]:
        """The type of every node but the Constants, including those in bodies and functions."""
        return operators_in(self.model)

    @property
    def node_count(self) -> int:
        return len(self.operators)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(map(byte_size, tensors_in(self.model)))

    @property
    def fed_bytes(self) -> int:
        return sum(feed.nbytes for run in self.runs for feed in run.values())

    @property
    def data_bytes(self) -> int:
        return self.weight_bytes + self.fed_bytes

    @property
    def element_count(self) -> int:
        fed = sum(feed.size for run in self.runs for feed in run.values())
        return fed + sum(math.prod(tensor.dims) for tensor in tensors_in(self.model))
