"""Works out how each provider of a target is added to a session. The worker and all printed code follow this."""

from collections.abc import Mapping
from dataclasses import dataclass

from bisect_ort.errors import BadInputError
from bisect_ort.runtime.providers import Provider, provider_named
from bisect_ort.runtime.target import Target

CATALOG = "windowsml"  # the module of Windows ML's catalog, which knows where the vendors' providers lie
Plugins = Mapping[str, str]  # provider -> the module that knows its library, which may be the catalog


@dataclass(frozen=True)
class Link:
    """One provider of a chain. It is a plugin if it has a module or a library, and else part of the runtime."""

    provider: str
    options: dict[str, str]
    module: str | None = None
    library: str | None = None
    device: int = 0  # a plugin's, by its position among the devices that the plugin offers
    device_kind: str | None = None  # a plugin's devices of this kind come first
    needs_cuda_libraries: bool = False

    @property
    def facts(self) -> Provider:
        return provider_named(self.provider)

    @property
    def is_plugin(self) -> bool:
        return bool(self.module or self.library)

    @property
    def is_from_catalog(self) -> bool:
        return self.module == CATALOG


def links_of(target: Target, plugins: Plugins) -> list[Link]:
    """Returns a link for each provider of the target, in the order of its chain."""
    return [_link(target, provider, plugins) for provider in target.chain]


def _link(target: Target, provider: str, plugins: Plugins) -> Link:
    facts, options = provider_named(provider), target.options_of(provider)
    library = target.ep_library if provider == target.provider else None
    module = None if library else plugins.get(provider)
    device, kind = "0", None
    if (module or library) and facts.backends:  # its back end chooses the device, and counts devices itself
        if options.keys().isdisjoint(facts.backend_options):
            options[facts.backend_options[0]] = next(iter(facts.backends))
        chosen = " ".join(options.get(key, "") for key in facts.backend_options).lower()
        kind = next((kind for backend, kind in facts.backends.items() if backend in chosen), None)
    elif module or library:
        device = options.pop("device_id", "0")
    if not (device.isascii() and device.isdecimal()):
        raise BadInputError(f"The device_id of {provider} must be a whole number from 0 up, not {device!r}.")
    return Link(provider, options, module, library, int(device), kind, facts.needs_cuda_libraries)
