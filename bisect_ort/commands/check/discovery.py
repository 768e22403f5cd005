"""Finds the models that `check` is given, and the inputs beside them."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.output.workspace import MARKER

CHECK_MARKER = ".bisect-ort-check"


def find_models(paths: Sequence[Path]) -> list[Path]:
    """A path that does not exist stays, to be reported like any other bad file."""
    found: dict[str, Path] = {}
    for given in paths:
        # cmd.exe and PowerShell leave wildcards to the program.
        matches = [] if given.exists() else sorted(glob.glob(str(given), recursive=True))  # noqa: PTH207
        for path in map(Path, matches or [str(given)]):
            for model in _models_in(path) if path.is_dir() else [path]:
                found.setdefault(os.path.abspath(model), model)  # noqa: PTH100
    if not found:
        raise BadInputError(f"There is no .onnx file in {', '.join(map(str, paths))}.")
    return list(found.values())


def _models_in(folder: Path) -> Iterator[Path]:
    """Hidden folders, virtual environments and earlier results are passed over."""
    for root, folders, files in os.walk(folder):
        markers = (MARKER, CHECK_MARKER, "pyvenv.cfg")
        folders[:] = sorted(n for n in folders if n[0] != "." and not any(Path(root, n, m).exists() for m in markers))
        yield from (Path(root, name) for name in sorted(files) if name.lower().endswith(".onnx") and name[0] != ".")


def inputs_beside(model: Path) -> list[Path]:
    if model.name and model.with_suffix(".npz").is_file():
        return [model.with_suffix(".npz")]
    return [model.parent] if any(model.parent.glob("test_data_set_[0-9]*")) else []


def folder_names(models: Sequence[Path]) -> list[str]:
    """Readable, and distinct even where letter case does not count."""
    names, taken = [], set()
    is_common = {stem for stem, count in Counter(model.stem for model in models).items() if count > 1} | {"model"}
    for model in models:
        wanted = f"{model.absolute().parent.name}-{model.stem}" if model.stem in is_common else model.stem
        name = base = re.sub(r"[^\w-]+", "_", wanted)[-60:] or "model"
        number = 1
        while name.lower() in taken or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name.lower()):
            number += 1
            name = f"{base}-{number}"
        taken.add(name.lower())
        names.append(name)
    return names
