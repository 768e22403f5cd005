"""The folder that holds a repro: the model, its test data, and a script that needs only numpy and onnxruntime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from bisect_ort.graph import test_data
from bisect_ort.graph.case import Array, Case, Feed, Feeds, arrays_in
from bisect_ort.graph.load import external_files, read_model
from bisect_ort.graph.types import dtype_of
from bisect_ort.graph.weights import save_self_contained
from bisect_ort.output.files import to_json
from bisect_ort.output.manifest import Manifest
from bisect_ort.output.templating import render


def write_case(folder: Path, case: Case) -> None:
    folder.mkdir()
    save_self_contained(case.model, case.folder, folder / "model.onnx")
    test_data.write_inputs(folder, case)


def read_case(folder: Path) -> Case:
    path = folder / "model.onnx"
    model = read_model(path)
    external_files(model, path)
    runs = [test_data.read_values(each, "input", list(model.graph.input)) for each in test_data.data_sets_in(folder)]
    return Case(model, [{name: Feed.of(value) for name, value in run.items()} for run in runs], folder, file=path)


def write_script(folder: Path, case: Case, expected: Sequence[Feeds] | None, manifest: Manifest) -> None:
    for number, run in enumerate(case.runs):
        _save_arrays(folder / f"inputs_{number}.npz", run)
    for number, run in enumerate(expected or ()):
        test_data.write_values(folder / f"test_data_set_{number}", "output", run)
        if manifest.threshold:
            _save_arrays(folder / f"expected_{number}.npz", run)
    feeds = {name: feed for run in case.runs for name, feed in run.items()}
    values = [*feeds.values(), *(feed for run in expected or () for feed in run.values())]
    script = render(
        "repro.py",
        manifest=manifest,
        target=manifest.target,
        plugin=manifest.plugin,
        input_names=[list(run) for run in case.runs],
        sequences=[name for name, feed in feeds.items() if isinstance(feed.load(), list)],
        has_odd_values=any(feed.shape is None for feed in values),
        has_strings=any(feed.dtype == object for feed in values),
        bit_types={name: _element_type(feed.dtype) for name, feed in feeds.items() if _is_foreign(feed.dtype)},
        returns_bits=any(_is_foreign(dtype) for dtype in _output_dtypes(case)),
    )
    (folder / "repro.py").write_bytes(script.encode())
    (folder / "repro.json").write_bytes(to_json(manifest).encode())


def _is_foreign(dtype: np.dtype[Any] | None) -> bool:
    """bfloat16 and the like, which numpy alone does not have."""
    return dtype is not None and dtype.isbuiltin == 2


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _output_dtypes(case: Case) -> list[np.dtype[Any] | None]:
    return [dtype_of(value.type) for value in case.model.graph.output]


def _save_arrays(path: Path, values: Feeds) -> None:
    """Keys are positions, since a name may hold anything. Item j of a sequence at position i has the key `i_j`."""
    arrays: dict[str, Any] = {}
    for position, feed in enumerate(values.values()):
        value = feed.load()
        for item, array in enumerate(arrays_in(value)):
            arrays[f"{position}_{item}" if isinstance(value, list) else str(position)] = _plain(array)
    np.savez(path, **arrays)


def _plain(array: Array) -> Array:
    if array.dtype == object:
        return array.astype(str)
    return array.view(f"uint{8 * array.dtype.itemsize}") if _is_foreign(array.dtype) else array
