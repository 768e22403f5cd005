"""How `repro.py` and `repro.html` tell the recorded failure from another, and a wrong value from a right one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bisect_ort.failure import codes
from bisect_ort.failure.classify import PATTERNS
from bisect_ort.failure.compare import quantization_step
from bisect_ort.failure.scales import Scales, magnitudes_of
from bisect_ort.graph.case import Feeds, Value, arrays_in
from bisect_ort.graph.types import is_float
from bisect_ort.report.manifest import Manifest, StoredThreshold
from bisect_ort.runtime.providers import plain_operator


@dataclass(frozen=True)
class Recorded:
    """How a repro tells the recorded failure from another."""

    stages: list[str]  # in which an error counts
    patterns: list[str]  # that its text must all match
    endings: list[str]  # of the process


def recorded_failure(manifest: Manifest) -> Recorded:
    signature, code = manifest.signature, manifest.failure.code
    endings = [signature.kind, *([code, *codes.counterparts_of(code)] if code else [])]
    if manifest.target.threads:  # a race fails in any way
        return Recorded(["threads"], [], [])
    if signature.kind in PATTERNS:
        return Recorded(["create", "run"], [PATTERNS[signature.kind]], endings)
    if signature.kind != "error":
        return Recorded([], [], endings)
    hresult = None if code is None or code.startswith("exit") else code  # an exit code is that of a --test command
    words = [word for word in signature.words if word not in signature.names]
    parts = filter(
        None, [hresult, plain_operator(signature.op_type or ""), signature.source, *words, *(signature.marks or ())]
    )
    return Recorded([signature.stage], [re.escape(part) for part in dict.fromkeys(parts)], [])


def allowed_errors(want: Value, threshold: StoredThreshold, is_quantized: bool) -> Value:
    """Returns how far each element may be from the expected one."""
    if not isinstance(want, np.ndarray):
        return [np.asarray(allowed_errors(item, threshold, is_quantized)) for item in arrays_in(want)]
    step = quantization_step(want, is_quantized)
    if not (is_float(want.dtype) or step) or not want.size:
        return np.zeros(want.shape)
    sizes = magnitudes_of(want)
    if threshold.rtol is not None and threshold.atol is not None:
        allowed = threshold.atol + threshold.rtol * sizes
    else:
        allowed = threshold.absolute + threshold.relative * Scales(want).of(sizes)
    return np.asarray(np.maximum(allowed, step / 2))  # not zero, by which the script knows labels


def has_codes(expected: Sequence[Feeds], quantized: Collection[str]) -> bool:
    """Whether an expected output holds quantized values, of which a few may be ties."""
    return any(
        quantization_step(np.zeros(0, feed.dtype), name in quantized) for run in expected for name, feed in run.items()
    )
