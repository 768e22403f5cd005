"""`repro.py` and the arrays that it reads. It needs only numpy, and onnxruntime or the native library."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bisect_ort.failure.compare import MOST_TIES
from bisect_ort.graph.case import Array, Case, Feeds, Value, arrays_in
from bisect_ort.graph.operators import quantized_values
from bisect_ort.graph.types import dtype_of
from bisect_ort.render.binding import binding_source, is_foreign, race_source, replay_source
from bisect_ort.render.snippets import for_a_script
from bisect_ort.render.templating import render
from bisect_ort.report.manifest import Manifest
from bisect_ort.report.recorded import allowed_errors, has_codes, recorded_failure
from bisect_ort.runtime import worker
from bisect_ort.runtime.kinds import LIBRARY
from bisect_ort.runtime.native import onnxruntime_library


def write_repro_script(folder: Path, case: Case, expected: Sequence[Feeds], manifest: Manifest) -> None:
    """Writes `repro.py` into `folder`, with its inputs and, for a wrong result, the expected and allowed values."""
    for number, run in enumerate(case.runs):
        _save_arrays(folder / f"inputs_{number}.npz", {name: feed.load() for name, feed in run.items()})
    quantized = quantized_values(case.model)
    if threshold := manifest.threshold:
        for number, run in enumerate(expected):
            values = {name: feed.load() for name, feed in run.items()}
            allowed = {name: allowed_errors(value, threshold, name in quantized) for name, value in values.items()}
            _save_arrays(folder / f"expected_{number}.npz", values)
            _save_arrays(folder / f"allowed_{number}.npz", allowed)

    feeds = {name: feed for run in case.runs for name, feed in run.items()}
    results = [feed for run in expected for feed in run.values()]
    bit_types = {
        name: feed.dtype.name for name, feed in feeds.items() if feed.dtype is not None and is_foreign(feed.dtype)
    }
    output_types = [*(feed.dtype for feed in results), *(dtype_of(value.type) for value in case.model.graph.output)]
    foreign_outputs = sorted({dtype.name for dtype in output_types if dtype is not None and is_foreign(dtype)})
    target = manifest.target_of_the_repro
    script = render(
        "repro.py",
        manifest=manifest,
        **for_a_script(target, manifest.plugins),
        recorded=recorded_failure(manifest),
        left_operator=manifest.signature.left_operator,
        input_names=[list(run) for run in case.runs],
        output_names=list(expected[0]) if expected else [],
        sequences=[name for name, feed in feeds.items() if isinstance(feed.load(), list)],
        has_odd_values=any(feed.shape is None for feed in (*feeds.values(), *results)),
        has_strings=any(feed.dtype == object for feed in (*feeds.values(), *results)),
        bit_types=bit_types,
        most_ties=MOST_TIES if has_codes(expected, quantized) else None,
        binding=binding_source() if bit_types or foreign_outputs else "",
        replays=replay_source(target) if len(case.runs) > 1 else "",
        race=race_source(target),
        decoding={name: _numbers_of(name) for name in foreign_outputs},
    )
    (folder / "repro.py").write_bytes(script.encode())
    if manifest.runtime == LIBRARY:
        shutil.copyfile(onnxruntime_library.__file__, folder / "onnxruntime_library.py")


def _numbers_of(dtype: str) -> str:
    """Lists the number that each pattern of bits stands for. The script decodes bfloat16 by itself."""
    bits = worker.BIT_TYPES[dtype][2]
    patterns = np.arange(2**bits if bits <= 8 else 0).astype(np.uint8)
    return " ".join(str(number) for number in patterns.view(dtype).astype(np.float64))


def _save_arrays(path: Path, values: Mapping[str, Value]) -> None:
    """Saves values by position, since a name may hold anything. Item j of the sequence at i has the key `i_j`."""
    arrays: dict[str, Any] = {}
    for position, value in enumerate(values.values()):
        for item, array in enumerate(arrays_in(value)):
            arrays[f"{position}_{item}" if isinstance(value, list) else str(position)] = _plain(array)
    np.savez(path, **arrays)


def _plain(array: Array) -> Array:
    if array.dtype == object:
        return array.astype(str)
    return array.view(f"uint{8 * array.dtype.itemsize}") if is_foreign(array.dtype) else array
