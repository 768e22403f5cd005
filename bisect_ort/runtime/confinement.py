"""Removes or redirects the settings that reach outside a session: to files, caches or another process's memory.

A trial must leave nothing in the user's folders, and take nothing from an earlier trial.
"""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from bisect_ort.runtime.target import Target

# Each pattern is for the end of a key, since a provider's option may follow `cuda:` or `ep.cudaexecutionprovider.`.
_ADDRESSES = re.compile(
    r"(has_)?user_compute_stream|gpu_external_(alloc|free|empty_cache)|trt_(onnx|external_data)_bytestream(_size)?"
    r"|context|webgpuInstance|webgpuDevice|dawnProcTable"
)
# TensorRT finds an engine by the names in a model, so it would take one candidate for another with other weights.
_LEFT_OUT = re.compile(
    r"trt_(engine|timing)_cache_(enable|path)|trt_force_timing_cache|trt_dump_\w+|trt_ep_context_file_path"
    r"|migraphx_(save|load)_(compiled_)?(model|path)"
)
_FOLDERS = re.compile(r"\w*cache_?dir(ectory)?|\w+_cache_path|json_qnn_graph_dir|dump_qnn_ir_dlc_dir", re.IGNORECASE)
_FILES = {
    "context_file_path": "model_ctx.onnx",
    "optimized_model_filepath": "optimized.onnx",
    "collect_node_memory_stats_to_file": "memory.csv",
    "profiling_file_path": "profile.csv",
}
_WRITES_CONTEXT, _CONTEXT_PATH = "ep.context_enable", "ep.context_file_path"


def _ending_of(key: str) -> str:
    return re.split(r"[.:]", key)[-1]


def addresses_in(settings: Mapping[str, str]) -> list[str]:
    """Returns the keys whose values are pointers into the process that set them. ORT would follow those unchecked."""
    return [key for key in settings if _ADDRESSES.fullmatch(_ending_of(key))]


def without_addresses(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if key not in addresses_in(settings)}


def confined(target: Target, path_for: Callable[[str], str]) -> Target:
    """Returns the target, changed so that all it writes goes to a folder that is empty for each session.

    `path_for` gives the path of a name in that folder, and for an empty name that of the folder itself.
    """
    config = {key: value for key, value in target.session_config.items() if key != _CONTEXT_PATH}
    if config.get(_WRITES_CONTEXT) == "1":  # without a path, that goes beside the model
        config[_CONTEXT_PATH] = "anywhere"
    options = _confined(target.provider_options, path_for)
    return replace(target, session_config=_confined(config, path_for), provider_options=options)


def _confined(settings: Mapping[str, str], path_for: Callable[[str], str]) -> dict[str, str]:
    result = {}
    for key, value in settings.items():
        name = _ending_of(key)
        if _LEFT_OUT.fullmatch(name):
            continue
        if value and (name in _FILES or _FOLDERS.fullmatch(name)):
            value = path_for(_FILES.get(name, ""))
        result[key] = _without_cache(value) if name == "load_config" else value
    return result


def _without_cache(properties: str) -> str:
    """Removes the cache from OpenVINO's own properties, which are JSON with a table for each device."""
    if "CACHE_DIR" in properties:
        with contextlib.suppress(ValueError):  # then the provider says what is wrong with it
            return json.dumps(json.loads(properties, object_hook=lambda each: _without(each, "CACHE_DIR")))
    return properties


def _without(table: Mapping[str, object], key: str) -> dict[str, object]:
    return {name: value for name, value in table.items() if name != key}
