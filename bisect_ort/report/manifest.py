"""`repro.json`: what a repro was recorded with, so that it can be replayed without running its script."""

from dataclasses import dataclass, field

from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature
from bisect_ort.runtime.target import Target

MANIFEST_VERSION = 2  # 1 also named the first provider's module a second time, as `plugin`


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
    """The content of `repro.json`."""

    version: int = MANIFEST_VERSION
    tool_version: str
    onnxruntime: str
    target: Target
    plugins: dict[str, str] = field(default_factory=dict)  # for each provider of the chain that is one, its module
    failure: Failure
    signature: Signature
    threshold: StoredThreshold | None
    timeout: float
    memory_limit: int | None
    tries: int
    is_isolated: bool
    needs_command: bool
    runtime: str = "python"  # its kind, as in `Environment`
    runtime_file: str = ""  # the name of the library or of the bundle

    @property
    def target_of_the_repro(self) -> Target:
        """The settings that a repro's own script or page uses. To see a node left to the CPU, it must keep its name."""
        return self.target.keeping_names() if self.signature.left_operator else self.target
