"""The machine and the runtime that a run used, as `report.json` gives them."""

import re
from dataclasses import dataclass, field

_SOFTWARE = re.compile("llvmpipe|lavapipe|SwiftShader|Basic Render|WARP|software", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    driver: str


@dataclass(frozen=True)
class Environment:
    onnxruntime: str
    packages: list[str]
    python: str
    system: str
    system_version: str
    architecture: str
    gpus: list[Gpu]
    reference: str | None
    plugins: dict[str, str] = field(default_factory=dict)  # for each provider of the chain that is one, its module

    @property
    def has_only_software_adapter(self) -> bool:
        """Whether a GPU provider had no real GPU to run on. A Mac always has one, though it is not listed."""
        return self.system != "Darwin" and all(_SOFTWARE.search(gpu.name) for gpu in self.gpus)
