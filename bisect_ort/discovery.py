"""Finds models in folders, and the inputs that lie beside them."""

import os
from collections.abc import Iterator
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.report.workspace import MARKER
from bisect_ort.units import counted

CHECK_MARKER = ".bisect-ort-check"


def models_in(folder: Path) -> Iterator[Path]:
    """Yields the .onnx files under a folder, skipping hidden folders, virtual environments and earlier results."""
    for root, folders, files in os.walk(folder):
        markers = (MARKER, CHECK_MARKER, "pyvenv.cfg")
        folders[:] = sorted(n for n in folders if n[0] != "." and not any(Path(root, n, m).exists() for m in markers))
        yield from (Path(root, name) for name in sorted(files) if name.lower().endswith(".onnx") and name[0] != ".")


def only_model_in(folder: Path) -> Path:
    """Returns the one model under a folder. Raises `BadInputError` if there is none or more than one."""
    models = list(models_in(folder))
    if not models:
        raise BadInputError(f"{folder} is a folder with no .onnx file in it.")
    if len(models) > 1:
        examples = ", ".join(str(model.relative_to(folder)) for model in models[:3])
        raise BadInputError(
            f"{folder} holds {counted(len(models), 'model')}, such as {examples}. Name one, or use `bisect-ort check`."
        )
    return models[0]


def inputs_beside(model: Path) -> list[Path]:
    """Returns the inputs that lie beside a model: its .npz file, or its folder if that has test data sets."""
    if model.name and model.with_suffix(".npz").is_file():
        return [model.with_suffix(".npz")]
    return [model.parent] if any(model.parent.glob("test_data_set_[0-9]*")) else []
