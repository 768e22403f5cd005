"""A case as the files of ONNX's test data: `model.onnx`, and a folder for each run."""

from collections.abc import Sequence
from pathlib import Path

from bisect_ort.disk import remove
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.load import external_files, read_model
from bisect_ort.graph.weights import save_self_contained


def write_case(folder: Path, case: Case) -> None:
    """Empties `folder`, and writes the case there as `model.onnx` and a data set for each run."""
    folder.mkdir(exist_ok=True)
    for entry in list(folder.iterdir()):
        remove(entry)
    save_self_contained(case.model, case.folder, folder / "model.onnx")
    test_data.write_inputs(folder, case)


def read_case(folder: Path) -> Case:
    """Reads what `write_case` wrote. External data outside the folder is refused."""
    path = folder / "model.onnx"
    model = read_model(path)
    external_files(model, path)
    runs = [test_data.read_values(each, "input", list(model.graph.input)) for each in test_data.data_sets_in(folder)]
    return Case(model, [{name: Feed.of(value) for name, value in run.items()} for run in runs], folder, file=path)


def write_expected(folder: Path, expected: Sequence[Feeds] | None) -> None:
    """Adds the expected outputs of each run to the data sets in `folder`."""
    for number, run in enumerate(expected or ()):
        test_data.write_values(folder / f"test_data_set_{number}", "output", run)
