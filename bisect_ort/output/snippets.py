"""A workaround as code to paste."""

import json
from typing import Any

from bisect_ort.output.report import Workaround
from bisect_ort.runtime.target import DISABLING_KEY, OPTIMIZATION_LEVELS, Target

_quoted = json.dumps  # its string literals are valid in C++ and C# too


def python_snippet(workaround: Workaround, target: dict[str, Any], *, is_plugin: bool = False) -> str:
    lines = [
        f"options.add_session_config_entry({key!a}, {value!a})" for key, value in workaround.session_config.items()
    ]
    lines += [
        f"options.add_free_dimension_override_by_name({n!a}, {size})" for n, size in workaround.free_dimensions.items()
    ]
    if workaround.optimization_level:
        level = OPTIMIZATION_LEVELS[workaround.optimization_level]
        lines.append(f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}")
    provider, settings = (
        target["provider"],
        {**_own_settings(workaround, target).provider_options, **workaround.provider_options},
    )
    arguments = ["model_path", "options"] if lines or is_plugin else ["model_path"]
    if is_plugin:
        lines.append(f"options.add_provider_for_devices(devices, {settings!a})")
    else:
        arguments.append(f"providers={[(provider, settings) if settings else provider]!a}")
    if workaround.disabled_optimizers:  # the keyword works in every release; the config entry only from 1.18
        arguments.append(f"disabled_optimizers={_all_disabled(workaround, target)!a}")
    start = ["options = ort.SessionOptions()"] if lines else []
    return "\n".join([*start, *lines, f"session = ort.InferenceSession({', '.join(arguments)})"])


def _all_disabled(workaround: Workaround, target: dict[str, Any]) -> list[str]:
    return list(_own_settings(workaround, target).with_disabled(workaround.disabled_optimizers).disabled_optimizers)


def _own_settings(workaround: Workaround, target: dict[str, Any]) -> Target:
    return Target(**target).without(workaround.removed_settings)


def _config_entries(workaround: Workaround, target: dict[str, Any]) -> dict[str, str]:
    entries = dict(workaround.session_config)
    if workaround.disabled_optimizers:  # commas would silently disable nothing
        entries[DISABLING_KEY] = ";".join(_all_disabled(workaround, target))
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
        lines.append(f"options.SetGraphOptimizationLevel({OPTIMIZATION_LEVELS[workaround.optimization_level]});")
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
        level = OPTIMIZATION_LEVELS[workaround.optimization_level]
        lines.append(f"options.GraphOptimizationLevel = GraphOptimizationLevel.{level};")
    return "\n".join(["var options = new SessionOptions();", *lines, *_provider_options(workaround)])
