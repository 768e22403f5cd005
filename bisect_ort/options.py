"""Everything that a user can set. The command line, `pyproject.toml` and the Python API share these names."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bisect_ort.errors import BadInputError
from bisect_ort.units import MAX_RANK, parse_duration, parse_size

PathLike = str | os.PathLike[str]
InputSource = PathLike | Mapping[str, Any]
OPTIMIZATION_LEVELS = ("disable", "basic", "extended", "layout", "all")
REFERENCES = ("cpu", "onnx", "none")
MAX_REPEATS = 10_000


@dataclass(frozen=True, kw_only=True)
class Options:
    # What to run on
    ep: str | None = None
    python: PathLike | None = None
    device_id: int | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session_config: Mapping[str, str] = field(default_factory=dict)
    optimization_level: str = "all"
    disabled_optimizers: Sequence[str] = ()
    free_dimensions: Mapping[str, int] = field(default_factory=dict)
    custom_ops: Sequence[PathLike] = ()
    test: str | Sequence[str] | None = None
    # What to feed
    inputs: Sequence[InputSource] = ()
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    runs: int = 1
    # What counts as the failure
    match: str | None = None
    reference: str = "cpu"
    reference_python: PathLike | None = None
    rtol: float | None = None
    atol: float | None = None
    tries: int | None = None
    # Limits
    timeout: float | str | None = None
    memory_limit: int | str | None = None
    max_time: float | str | None = None
    max_trials: int | None = None
    # What to write
    out: PathLike | None = None
    overwrite: bool = False
    resume: bool = False
    anonymize: bool = False
    diagnose: bool = True
    all: bool = False
    split: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("optimization_level", OPTIMIZATION_LEVELS), ("reference", REFERENCES)):
            if getattr(self, name) not in choices:
                raise BadInputError(f"{flag(name)} is {getattr(self, name)!r}; choose from {', '.join(choices)}.")
        for name, least, most in _RANGES:
            value = getattr(self, name)
            if value is not None and not isinstance(value, str) and not least <= value <= most:
                raise BadInputError(f"{flag(name)} is {value}; it must be from {least:g} to {most:g}.")
        sizes = [*self.dims.values(), *self.free_dimensions.values(), *(s for x in self.shapes.values() for s in x)]
        if not all(0 <= size < 2**40 for size in sizes) or any(len(x) > MAX_RANK for x in self.shapes.values()):
            raise BadInputError(f"A dimension must be from 0 to 2^40, and a shape may have {MAX_RANK} of them.")
        if self.reference_python and self.reference != "cpu":
            raise BadInputError(f"--reference-python cannot go with --reference {self.reference}. Give one of them.")
        if self.resume and self.overwrite:
            raise BadInputError("--resume keeps the earlier run and --overwrite discards it. Give one of them.")
        if self.split and self.test:
            raise BadInputError("--split runs its stages from Python, so it cannot go with --test.")
        try:
            re.compile(self.match or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise BadInputError(f"--match {self.match!r} is not a regular expression: {error}.") from error
        _ = self.timeout_seconds, self.max_seconds, self.memory_bytes

    @property
    def timeout_seconds(self) -> float | None:
        return parse_duration(self.timeout) if isinstance(self.timeout, str) else self.timeout

    @property
    def max_seconds(self) -> float | None:
        return parse_duration(self.max_time) if isinstance(self.max_time, str) else self.max_time

    @property
    def memory_bytes(self) -> int | None:
        return parse_size(self.memory_limit) if isinstance(self.memory_limit, str) else self.memory_limit


_RANGES = (
    ("device_id", 0, 1024),
    ("seed", 0, 2**32),
    ("runs", 1, MAX_REPEATS),
    ("tries", 1, MAX_REPEATS),
    ("rtol", 0, 1e30),
    ("atol", 0, 1e30),
    ("timeout", 0.001, 1e9),
    ("max_time", 0.001, 1e9),
    ("memory_limit", 1, math.inf),
    ("max_trials", 1, math.inf),
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
