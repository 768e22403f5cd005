"""Changes of settings: those that cure a repro, and those with which the whole model has passed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bisect_ort.facts.covered import Agreement
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.flatten import Place
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS, Target, describe_setting


@dataclass(frozen=True)
class Cure:
    """A change of settings, on top of the user's own."""

    disabled_optimizers: list[str] = field(default_factory=list)
    session_config: Mapping[str, str] = field(default_factory=dict)
    provider_options: Mapping[str, str] = field(default_factory=dict)
    optimization_level: str | None = None
    free_dimensions: Mapping[str, int] = field(default_factory=dict)
    removed_settings: list[list[str]] = field(default_factory=list)  # a field of the target, and an entry in it
    has_lock: bool = False  # one for all sessions, which each run holds

    def __or__(self, other: "Cure") -> "Cure":
        levels = filter(None, (self.optimization_level, other.optimization_level))
        return Cure(
            list(dict.fromkeys(self.disabled_optimizers + other.disabled_optimizers)),
            {**self.session_config, **other.session_config},
            {**self.provider_options, **other.provider_options},
            min(levels, key=list(OPTIMIZATION_LEVELS).index, default=None),
            {**self.free_dimensions, **other.free_dimensions},
            self.removed_settings + [each for each in other.removed_settings if each not in self.removed_settings],
            self.has_lock or other.has_lock,
        )

    def __str__(self) -> str:
        parts = [f"{' and '.join(self.disabled_optimizers)} disabled"] if self.disabled_optimizers else []
        parts += [f"{key}={value}" for key, value in {**self.session_config, **self.provider_options}.items()]
        parts += [f"optimization level {self.optimization_level}"] if self.optimization_level else []
        parts += [f"no {describe_setting(name, entry)}" for name, entry in self.removed_settings]
        if self.free_dimensions:
            parts.append("the dynamic dimensions fixed")
        if self.has_lock:
            parts.append("one lock around every run")
        return ", ".join(parts)

    def applied_to(self, target: Target) -> Target:
        """Returns the target with these changes. Trials and printed workarounds both use this, so they agree."""
        target = target.without(self.removed_settings)
        return replace(
            target.with_disabled(self.disabled_optimizers),
            session_config={**target.session_config, **self.session_config},
            provider_options={**target.provider_options, **self.provider_options},
            optimization_level=self.optimization_level or target.optimization_level,
            free_dimensions={**target.free_dimensions, **self.free_dimensions},
            has_lock=target.has_lock or self.has_lock,
        )


LOCK = Cure(has_lock=True)


@dataclass(frozen=True)
class Workaround(Cure):
    """A cure with which the whole model has passed."""

    agreement: Agreement = "not_compared"
    cpu_nodes: list[Place] = field(default_factory=list)  # those that these settings keep on the CPU provider
    unfinished: list[Unfinished] = field(default_factory=list)  # in its verification
