"""States a target as the session options of onnxruntime-web. The trials and all printed JavaScript use these."""

from typing import Any

from bisect_ort.runtime.providers import CPU, provider_named
from bisect_ort.runtime.target import Target

_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def session_options(target: Target) -> dict[str, Any]:
    """Returns the second argument of `InferenceSession.create`."""
    level = target.optimization_level
    options = {
        "executionProviders": [_provider(target, provider) for provider in target.chain],
        "graphOptimizationLevel": "disabled" if level == "disable" else level,
        "freeDimensionOverrides": dict(target.free_dimensions),
        "extra": target.config_with_disabled_optimizers,
    }
    return {key: value for key, value in options.items() if value}


def _provider(target: Target, provider: str) -> dict[str, Any] | str:
    facts = provider_named(provider)
    name = "wasm" if provider == CPU else facts.name
    options = {
        key: value.split("\n") if key == facts.cpu_nodes_option else _SWITCHES.get(value.lower(), value)
        for key, value in target.options_of(provider).items()
    }
    return {**options, "name": name} if options else name
