"""Lists the files that must go with a model to another machine: to a cluster's worker, or to a customer."""

from pathlib import Path

from bisect_ort.graph.load import external_files, read_model
from bisect_ort.inputs.files import split_source

Files = dict[str, Path]  # by their names on the other machine, which have forward slashes


def model_files(model: Path, home: str) -> Files:
    """Returns a model's own file and then its external data, as they are to lie in the folder `home`."""
    names = (model.name, *external_files(read_model(model), model))
    return {f"{home}/{Path(name).as_posix()}": model.parent / name for name in names}


def input_files(source: str, home: str) -> tuple[str | None, str, Files]:
    """Returns the input that a value of --inputs names, if any, its path below `home`, and its files."""
    name, path = split_source(source)
    if not path.is_dir():
        return name, f"{home}/{path.name}", {f"{home}/{path.name}": path}
    data = (
        each
        for pattern in ("*put_*.pb", "*.npy")
        for each in (*path.glob(pattern), *path.glob(f"test_data_set_*/{pattern}"))
    )
    return name, home, {f"{home}/{each.relative_to(path).as_posix()}": each for each in data}
