"""Reads a session's settings inside the user's program. ORT has no getters for most, so the setters are recorded."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from pathlib import Path
from typing import Any

NOTED_METHODS = (
    "add_session_config_entry",
    "add_free_dimension_override_by_name",
    "register_custom_ops_library",
    "add_provider",
    "add_provider_for_devices",
    "add_initializer",
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
)
CPU = "CPUExecutionProvider"
_LEVELS = {0: "disable", 1: "basic", 2: "extended", 3: "layout"}
_calls: weakref.WeakKeyDictionary[Any, list[tuple[str, Any]]] = weakref.WeakKeyDictionary()


def note_call(method: str, options: Any, *arguments: Any) -> None:
    _calls.setdefault(options, []).append((method, arguments))


def calls_on(session: Any, *methods: str) -> list[Any]:
    """Returns the arguments of each call of these methods on the session's options."""
    options = session._sess_options
    return [arguments for method, arguments in (_calls.get(options, []) if options else []) if method in methods]


def settings_of(ort: Any, session: Any, providers: Any, provider_options: Any, disabled: Any) -> dict[str, Any]:
    """Returns the settings of a session that is about to be created. Until then, all providers count as in use."""
    options = session._sess_options
    asked = _from_arguments(providers, provider_options) if providers else _from_options(ort, session)
    available = [*ort.get_available_providers(), *(each["name"] for each in asked if each.get("is_plugin"))]
    return {
        "providers": asked,
        "in_use": available,
        "session_config": dict(calls_on(session, "add_session_config_entry")),
        "free_dimensions": dict(calls_on(session, "add_free_dimension_override_by_name")),
        "custom_ops": [str(Path(path).absolute()) for (path,) in calls_on(session, "register_custom_ops_library")],
        "optimization_level": _LEVELS.get(int(options.graph_optimization_level), "all") if options else "all",
        "disabled_optimizers": sorted(disabled or []),
        "python": sys.executable,
    }


def with_providers_in_use(settings: dict[str, Any], in_use: list[str]) -> dict[str, Any]:
    """Returns the settings with the providers that the session got. A selection policy can add unnamed ones."""
    asked = {each["name"]: each for each in settings["providers"]}
    return dict(settings, in_use=in_use, providers=[asked.get(name, _provider(name, {})) for name in in_use])


def _provider(name: str, options: Any) -> dict[str, Any]:
    return {"name": name, "options": {str(key): str(value) for key, value in options.items()}}


def _from_arguments(providers: Any, provider_options: Any) -> list[dict[str, Any]]:
    pairs = zip(providers, provider_options or [{}] * len(providers))
    return [
        _provider(*provider) if isinstance(provider, tuple) else _provider(provider, own) for provider, own in pairs
    ]


def _from_options(ort: Any, session: Any) -> list[dict[str, Any]]:
    calls = calls_on(session, "add_provider", "add_provider_for_devices")
    return [_provider(what, own) if isinstance(what, str) else _on_device(ort, what[0], own) for what, own in calls]


def _on_device(ort: Any, device: Any, options: Any) -> dict[str, Any]:
    """Describes a provider that was chosen by device: a built-in one by options, a plugin by the device's position."""
    library = device.ep_metadata.get("library_path")
    if not library:
        return _provider(device.ep_name, {**device.ep_options, **options})

    def identity(each: Any) -> Any:
        return each.device.type, each.device.vendor_id, each.device.device_id, each.device.metadata, each.ep_options

    own = [identity(each) for each in ort.get_ep_devices() if each.ep_name == device.ep_name]
    return dict(
        _provider(device.ep_name, options),
        is_plugin=True,
        library=None if _is_from_a_package(library) else library,
        device=own.index(identity(device)),
        device_kind=device.device.type.name,
    )


def _is_from_a_package(library: str) -> bool:
    """Whether a plugin library comes from an installed package, where bisect-ort finds it without a path."""
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(Exception):
            if name.startswith("onnxruntime_") and os.path.samefile(module.get_library_path(), library):  # noqa: PTH121
                return True
    return "windowsml" in sys.modules and "WindowsApps" in Path(library).parts
