"""The machine and the runtime that a run used, as `report.json` gives them."""

from dataclasses import dataclass, field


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
