"""The code with which a script feeds and fetches the types that numpy lacks, and replays a captured graph."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from bisect_ort.runtime import worker
from bisect_ort.runtime.target import Target


def binding_source() -> str:
    """Returns the worker's own code for the types that numpy lacks, so that a script does what the trials did."""
    sources = [
        inspect.getsource(worker.to_ort_value),
        inspect.getsource(worker.bits_of),
        inspect.getsource(worker.run_session),
    ]
    return "\n\n".join([f"BIT_TYPES = {worker.BIT_TYPES!r}\n", *sources]).rstrip()


def replay_source(target: Target) -> str:
    """Returns the worker's own code for the later runs of a session that captures its graph, or else nothing."""
    if not target.captures_graph:
        return ""
    return f"DEVICE_NAMES = {worker.DEVICE_NAMES!r}\n\n\n{inspect.getsource(worker.Replays).rstrip()}"


def race_source(target: Target) -> str:
    """Returns the worker's own code for running a session from several threads, if the target has any."""
    parts: list[Any] = [worker.WrongResultError, worker.is_like, worker.race] if target.threads else []
    return "\n\n".join(map(inspect.getsource, parts)).rstrip()


def has_foreign_types(dtypes: Iterable[np.dtype[Any] | None]) -> bool:
    return any(dtype is not None and is_foreign(dtype) for dtype in dtypes)


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether numpy alone lacks this type, as it does bfloat16."""
    return dtype.name in worker.BIT_TYPES
