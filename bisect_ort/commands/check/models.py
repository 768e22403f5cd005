"""Finds the models that `check` is given, and names their folders of results."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bisect_ort.discovery import models_in
from bisect_ort.errors import BadInputError
from bisect_ort.report.workspace import folder_names


def find_models(paths: Sequence[Path]) -> list[Path]:
    """Returns each model once. A path that does not exist stays, to be reported like any other bad file."""
    found: dict[str, Path] = {}
    for given in paths:
        # cmd.exe and PowerShell leave wildcards to the program.
        matches = [] if given.exists() else sorted(glob.glob(str(given), recursive=True))  # noqa: PTH207
        for path in map(Path, matches or [str(given)]):
            for model in models_in(path) if path.is_dir() else [path]:
                found.setdefault(os.path.abspath(model), model)  # noqa: PTH100
    if not found:
        raise BadInputError(f"There is no .onnx file in {', '.join(map(str, paths))}.")
    return list(found.values())


def folders_for(models: Sequence[Path]) -> list[str]:
    """Returns a folder name for each model. One that is called like another gets the name of its own folder too."""
    is_common = {stem for stem, count in Counter(model.stem for model in models).items() if count > 1} | {"model"}
    return folder_names(
        f"{model.absolute().parent.name}-{model.stem}" if model.stem in is_common else model.stem for model in models
    )
