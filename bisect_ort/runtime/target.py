"""The runtime, the provider and the session settings that a trial runs with."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from bisect_ort.runtime.kinds import Runtime
from bisect_ort.runtime.providers import CPU, Provider, provider_named
from bisect_ort.units import abridged

# From the lowest up, with the names that ONNX Runtime has for them.
OPTIMIZATION_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
DISABLING_KEY = "optimization.disable_specified_optimizers"  # its names are separated by semicolons
_CAPTURING = re.compile("graph_capture|cuda_graph")
REMOVABLE = {
    "session_config": "session config entry",
    "provider_options": "provider option",
    "free_dimensions": "free-dimension override",
    "disabled_optimizers": "disabling of",
}


def describe_setting(name: str, entry: str) -> str:
    return f"{REMOVABLE[name]} {entry}".rstrip()


def _entries(setting: Mapping[str, object] | Sequence[str]) -> dict[str, str]:
    return {key: f"{key}={setting[key]}" if isinstance(setting, Mapping) else key for key in setting}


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
    followers: Sequence[str] = ()  # the providers that get, in turn, the nodes that `provider` leaves
    ep_library: str | None = None  # the plugin library that brings `provider`, if the user named one
    threads: int | None = None  # after the plain runs, this many threads run the same inputs at once
    session_per_thread: bool = False
    has_lock: bool = False  # the threads take turns
    # The providers of the chain that are plugins. This follows from the runtime.
    plugins: Sequence[str] = field(default=(), metadata={"not_in_key": True})
    # It has a path of this machine, so it is never stored. A target without one runs on the user's own runtime.
    runtime: Runtime | None = field(default=None, metadata={"not_in_key": True, "not_stored": True})

    @property
    def settings(self) -> dict[str, object]:
        """The fields that are stored, by name."""
        return {each.name: getattr(self, each.name) for each in fields(self) if not each.metadata.get("not_stored")}

    @property
    def release(self) -> str | None:
        """The release of its runtime, if that is not the user's own."""
        return self.runtime.label if self.runtime else None

    @property
    def facts(self) -> Provider:
        return provider_named(self.provider)

    @property
    def chain(self) -> list[str]:
        """The providers in their order. The CPU provider follows every chain, and is not listed after another."""
        return [self.provider, *self.followers]

    def options_of(self, provider: str) -> dict[str, str]:
        """Returns one provider's options. A key belongs to the first unless it names another, as `cuda:KEY` does."""
        by_name = {provider_named(each).name: each for each in self.chain}
        options = {}
        for key, value in self.provider_options.items():
            prefix, colon, rest = key.partition(":")
            owner = by_name.get(provider_named(prefix).name) if colon else None
            if (owner or self.provider) == provider:
                options[rest if owner else key] = value
        numbering = provider_named(provider).device_numbering
        if numbering and numbering == self.facts.device_numbering and "device_id" in self.provider_options:
            options.setdefault("device_id", self.provider_options["device_id"])  # a chain stays on one GPU
        return options

    @property
    def uses_gpu(self) -> bool:
        return any(map(self._is_on_gpu, self.chain))

    def _is_on_gpu(self, provider: str) -> bool:
        """Whether the provider may use a GPU. A plugin's options do not say, since it gets its device from a list."""
        facts = provider_named(provider)
        if facts.gpu_option is None or provider in self.plugins:
            return facts.is_gpu
        return self.options_of(provider).get(facts.gpu_option, "CPU") != "CPU"

    @property
    def config_with_disabled_optimizers(self) -> dict[str, str]:
        """The session config with the disabled optimizers in it, since only Python has an argument for them.

        They are joined by semicolons. Commas would silently disable nothing.
        """
        disabling = {DISABLING_KEY: ";".join(self.disabled_optimizers)} if self.disabled_optimizers else {}
        return {**self.session_config, **disabling}

    @property
    def captures_graph(self) -> bool:
        settings = {**self.provider_options, **self.session_config}
        return any(_CAPTURING.search(key) and value.lower() in ("1", "true") for key, value in settings.items())

    @property
    def threading(self) -> str:
        """Says how the threads run, as in "from 2 threads in one session"."""
        sessions = "with a session each" if self.session_per_thread else "in one session"
        return f"from {self.threads} threads {sessions}"

    def alone(self) -> "Target":
        """Returns the target without its threads."""
        return replace(self, threads=None, session_per_thread=False, has_lock=False)

    def with_disabled(self, optimizers: Sequence[str]) -> "Target":
        """Disables these optimizers too. In ORT the list replaces the config entry, so that entry's names join it."""
        if not optimizers:
            return self
        in_config = filter(None, self.session_config.get(DISABLING_KEY, "").split(";"))
        return replace(self, disabled_optimizers=(*(self.disabled_optimizers or in_config), *optimizers))

    def without(self, settings: Iterable[Sequence[str]]) -> "Target":
        """Takes back settings, each given as the name of a field and an entry in it."""
        gone = {tuple(setting) for setting in settings}
        return replace(
            self,
            session_config={key: v for key, v in self.session_config.items() if ("session_config", key) not in gone},
            provider_options={k: v for k, v in self.provider_options.items() if ("provider_options", k) not in gone},
            free_dimensions={key: v for key, v in self.free_dimensions.items() if ("free_dimensions", key) not in gone},
            disabled_optimizers=tuple(n for n in self.disabled_optimizers if ("disabled_optimizers", n) not in gone),
        )

    def changes_from(self, other: "Target") -> list[str]:
        """Describes each setting in which this target differs from `other`."""
        changes = [] if self.chain == other.chain else [f"the provider {' with '.join(self.chain)}"]
        if self.release and self.release != other.release:
            changes.append(f"ONNX Runtime {self.release}")
        if self.optimization_level != other.optimization_level:
            changes.append(f"optimization level {self.optimization_level}")
        if self.threads and (self.threading, self.has_lock) != (other.threading, other.has_lock):
            changes.append(f"runs {self.threading}{', under a lock' * self.has_lock}")
        for name in REMOVABLE:
            ours, theirs = _entries(getattr(self, name)), _entries(getattr(other, name))
            if added := [entry for key, entry in ours.items() if theirs.get(key) != entry]:
                changes.append(describe_setting(name, abridged(added)))
            if gone := [key for key in theirs if key not in ours]:
                changes.append(f"no {describe_setting(name, abridged(gone))}")
        return changes

    def keeping_names(self) -> "Target":
        """Returns a target that places nodes alike but merges none later. Placement follows the basic optimizers."""
        level = "disable" if self.optimization_level == "disable" else "basic"
        return replace(
            self, optimization_level=level, session_config={**self.session_config, **self.facts.graph_fusion_off}
        )

    def as_reference(self) -> "Target":
        """Returns the unoptimized CPU provider, with only what the model needs in order to load."""
        return Target(CPU, optimization_level="disable", custom_ops=self.custom_ops, runtime=self.runtime)
