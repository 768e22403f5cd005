"""The provider and session settings that a trial runs with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bisect_ort.runtime.providers import CPU, Provider, provider_named

# From the lowest up, with the names that ONNX Runtime has for them.
OPTIMIZATION_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}


@dataclass(frozen=True)
class Target:
    """How a session is made. The names of the fields are part of the journal, `report.json` and `repro.json`."""

    provider: str
    provider_options: Mapping[str, str] = field(default_factory=dict)
    session_config: Mapping[str, str] = field(default_factory=dict)
    optimization_level: str = "all"
    disabled_optimizers: Sequence[str] = ()
    free_dimensions: Mapping[str, int] = field(default_factory=dict)
    custom_ops: Sequence[str] = ()

    @property
    def facts(self) -> Provider:
        return provider_named(self.provider)

    @property
    def uses_gpu(self) -> bool:
        if self.facts.gpu_option:
            return self.provider_options.get(self.facts.gpu_option, "CPU") != "CPU"
        return self.facts.is_gpu

    def as_reference(self) -> "Target":
        """The unoptimized CPU provider, with only what the model needs in order to load."""
        return Target(CPU, optimization_level="disable", custom_ops=self.custom_ops)
