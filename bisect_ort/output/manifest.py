"""`repro.json`: what a repro was recorded with, so that it can be replayed without running its script."""

from dataclasses import dataclass, field
from typing import Any

from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature

MANIFEST_VERSION = 1


@dataclass(frozen=True)
class StoredThreshold:
    """How wrong an output must be. With `rtol` and `atol`, it is judged element by element."""

    relative: float
    absolute: float
    rtol: float | None
    atol: float | None
    is_quantized: bool


@dataclass(frozen=True, kw_only=True)
class Manifest:
    version: int = MANIFEST_VERSION
    tool_version: str
    onnxruntime: str
    target: dict[str, Any]
    plugin: str | None  # the module that brings the provider
    plugins: dict[str, str] = field(default_factory=dict)  # the same for each provider of the chain that has one
    failure: Failure
    signature: Signature
    threshold: StoredThreshold | None
    timeout: float
    memory_limit: int | None
    tries: int
    is_isolated: bool
    needs_command: bool
