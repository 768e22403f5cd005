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
    runtime: str = "python"  # or "library" or "web"
    file: str = ""  # the name of the library or of the bundle
    directml: str | None = None  # the version of the DirectML.dll beside a library
    browser: str = ""

    @property
    def repro_file(self) -> str:
        return "repro.html" if self.runtime == "web" else "repro.py"

    @property
    def build(self) -> str:
        """Says which build of ONNX Runtime this is, beside its release."""
        if self.browser:
            return f"onnxruntime-web, {self.file}, in {self.browser}"
        if self.file:
            return f"{self.file}, with DirectML {self.directml}" if self.directml else self.file
        return ", ".join(self.packages)

    @property
    def has_only_software_adapter(self) -> bool:
        """Whether a GPU provider had no real GPU to run on. A Mac always has one, though it is not listed."""
        return (bool(self.browser) or self.system != "Darwin") and all(_SOFTWARE.search(gpu.name) for gpu in self.gpus)
