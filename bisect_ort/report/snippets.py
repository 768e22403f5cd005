"""A workaround as code to paste."""

import json
from typing import Any

from bisect_ort.findings import Workaround

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_quoted = json.dumps  # its string literals are valid in C++ and C# too


def python_snippet(workaround: Workaround, target: dict[str, Any], *, is_plugin: bool = False) -> str:
    lines = [
        f"options.add_session_config_entry({key!a}, {value!a})" for key, value in workaround.session_config.items()
    ]
    lines += [
        f"options.add_free_dimension_override_by_name({n!a}, {size})" for n, size in workaround.free_dimensions.items()
    ]
    if workaround.optimization_level:
        lines.append(
            f"options.graph_optimization_level = ort.GraphOptimizationLevel.{_LEVELS[workaround.optimization_level]}"
        )
    provider, settings = target["provider"], {**target["provider_options"], **workaround.provider_options}
    arguments = ["model_path", *["options"] * (bool(lines) or is_plugin)]
    if is_plugin:
        lines.append(f"options.add_provider_for_devices(devices, {settings!a})")
    else:
        arguments.append(f"providers={[(provider, settings) if settings else provider]!a}")
    if workaround.disabled_optimizers:  # the keyword works in every release; the config entry only from 1.18
        arguments.append(f"disabled_optimizers={_all_disabled(workaround, target)!a}")
    start = ["options = ort.SessionOptions()"] if lines else []
    return "\n".join([*start, *lines, f"session = ort.InferenceSession({', '.join(arguments)})"])


def _all_disabled(workaround: Workaround, target: dict[str, Any]) -> list[str]:
    return [*target["disabled_optimizers"], *workaround.disabled_optimizers]


def _config_entries(workaround: Workaround, target: dict[str, Any]) -> dict[str, str]:
    entries = dict(workaround.session_config)
    if workaround.disabled_optimizers:  # commas would silently disable nothing
        entries["optimization.disable_specified_optimizers"] = ";".join(_all_disabled(workaround, target))
    return entries


def _provider_options(workaround: Workaround) -> list[str]:
    return [
        f"// Give the provider the option {_quoted(key)} = {_quoted(v)}."
        for key, v in workaround.provider_options.items()
    ]


def cpp_snippet(workaround: Workaround, target: dict[str, Any]) -> str:
    lines = [
        f"options.AddConfigEntry({_quoted(k)}, {_quoted(v)});" for k, v in _config_entries(workaround, target).items()
    ]
    lines += [
        f"Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(options, {_quoted(name)}, {size}));"
        for name, size in workaround.free_dimensions.items()
    ]
    if workaround.optimization_level:
        lines.append(f"options.SetGraphOptimizationLevel({_LEVELS[workaround.optimization_level]});")
    return "\n".join(["Ort::SessionOptions options;", *lines, *_provider_options(workaround)])


def csharp_snippet(workaround: Workaround, target: dict[str, Any]) -> str:
    lines = [
        f"options.AddSessionConfigEntry({_quoted(k)}, {_quoted(v)});"
        for k, v in _config_entries(workaround, target).items()
    ]
    lines += [
        f"options.AddFreeDimensionOverrideByName({_quoted(n)}, {size});"
        for n, size in workaround.free_dimensions.items()
    ]
    if workaround.optimization_level:
        lines.append(
            f"options.GraphOptimizationLevel = GraphOptimizationLevel.{_LEVELS[workaround.optimization_level]};"
        )
    return "\n".join(["var options = new SessionOptions();", *lines, *_provider_options(workaround)])
