"""Turns what the hook recorded of one session into a model, its test data and the flags that repeat it."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from bisect_ort.graph import test_data
from bisect_ort.graph.case import Feed
from bisect_ort.graph.contexts import context_files
from bisect_ort.graph.load import external_files, read_model
from bisect_ort.graph.walk import tensors_in
from bisect_ort.graph.weights import repack
from bisect_ort.runtime.confinement import without_addresses
from bisect_ort.runtime.providers import CPU, provider_named
from bisect_ort.runtime.worker import read_value
from bisect_ort.settings.command_line import flags_for
from bisect_ort.settings.options import MOST_THREADS, options_from

_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def save_model(session: Path, settings: dict[str, Any], folder: Path) -> None:
    """Saves a session's model with all its weights, whether the program had them in files, buffers or arrays."""
    copy, original = session / "model.onnx", settings["model"]
    source = copy if copy.exists() or not original else Path(original)
    model = read_model(source)
    arrays = _read_values(session / "initializers") if (session / "initializers").exists() else {}
    for tensor in tensors_in(model):
        if tensor.name in arrays:
            tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
    if (session / "files").exists():
        home = session / "files" / "model.onnx"
    else:
        home = Path(original or Path(settings["session_config"].get(_DATA_FOLDER_KEY, session), "model.onnx"))
    files = external_files(model, home)
    if arrays:
        repack(model, home.parent, folder / "model.onnx.data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
    else:
        shutil.copyfile(source, folder / "model.onnx")
    for name in context_files(model) if arrays else files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(home.parent / name, folder / name)


def _read_values(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {name: read_value(file) for name in json.loads(file.readline())}


def save_run(run: Path, folder: Path) -> bool:
    """Saves the inputs of a run as a test data set. Returns False if it has none that can be saved."""
    try:
        values = _read_values(run)
    except (ValueError, TypeError):  # it held something that is no tensor
        return False
    if feeds := {name: Feed.of(value) for name, value in values.items()}:
        test_data.write_values(folder, "input", feeds)
    return bool(feeds)


def flags_of(settings: dict[str, Any], threads: int = 1) -> list[str]:
    """Returns the flags of bisect-ort that give a session the recorded settings."""
    providers = [each for each in settings["providers"] if each["name"] in settings["in_use"]]
    names = [each["name"] for each in providers]
    chain = providers[: names.index(CPU)] if CPU in names else providers  # the CPU provider takes all that is left
    options = {
        (f"{_short_name(provider['name'])}:{key}" if position else key): value
        for position, provider in enumerate(chain)
        for key, value in _options_of(provider).items()
    }
    config = {key: value for key, value in settings["session_config"].items() if key != _DATA_FOLDER_KEY}
    same = ("free_dimensions", "custom_ops", "optimization_level", "disabled_optimizers")
    given = {name: settings[name] for name in same} | {
        "ep": ",".join(_short_name(provider["name"]) for provider in chain) or "cpu",
        "ep_library": chain[0].get("library") if chain else None,
        "provider_options": without_addresses(options),
        "session_config": without_addresses(config),
        "threads": min(threads, MOST_THREADS),
        "python": None if settings["python"] == sys.executable else settings["python"],
    }
    return flags_for(options_from(given))


def _short_name(provider: str) -> str:
    facts = provider_named(provider)
    return facts.name if facts.packages else provider


def _options_of(provider: dict[str, Any]) -> dict[str, str]:
    """Returns a provider's options, with those that select the plugin device which the program chose."""
    facts, options = provider_named(provider["name"]), dict(provider["options"])
    if not provider.get("is_plugin"):
        return options
    options = {key: value for key, value in options.items() if key not in facts.not_for_a_plugin}  # they had no effect
    if not facts.backends:
        return options | ({"device_id": str(provider["device"])} if provider["device"] else {})
    backend = next((name for name, kind in facts.backends.items() if kind == provider["device_kind"]), None)
    if backend and options.keys().isdisjoint(facts.backend_options):
        options[facts.backend_options[0]] = backend
    return options
