"""Opens a repro folder or zip. It may come from a stranger, so only its data files are unpacked."""

import contextlib
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from bisect_ort.errors import BadInputError
from bisect_ort.report.workspace import CONTEXT_FILE
from bisect_ort.units import format_size

MAX_MEMBERS = 50_000
ALWAYS_REASONABLE = 1024**3
MAX_GROWTH = 10
_DATA = r"repro\.json|model\.onnx(\.data)?|test_data_set_[0-9]{1,9}/((in|out)put_[0-9]{1,9}\.pb)?|" + CONTEXT_FILE


@contextlib.contextmanager
def opened_repro(path: Path) -> Iterator[Path]:
    """Yields the folder that holds `repro.json`. A zip is unpacked into a temporary one."""
    if path.is_dir():
        folder = next((each for each in (path, path / "repro") if (each / "repro.json").is_file()), None)
        if folder is None:
            raise BadInputError(f"{path} has no repro.json. Give a repro folder or repro.zip that bisect-ort wrote.")
        yield folder.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as name:
        try:
            with zipfile.ZipFile(path) as archive:
                _unpack(archive, path, Path(name))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
            raise BadInputError(f"{path} is not a whole, unencrypted zip archive: {error}.") from error
        except OSError as error:
            raise BadInputError(f"Cannot unpack {path}: {error.strerror or error}.") from error
        yield Path(name)


def _unpack(archive: zipfile.ZipFile, path: Path, folder: Path) -> None:
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    size = sum(member.file_size for member in members.values())
    if len(members) > MAX_MEMBERS or size > max(ALWAYS_REASONABLE, MAX_GROWTH * path.stat().st_size):
        raise BadInputError(
            f"{path} would unpack to {format_size(size)} in {len(members):,} files, which is unreasonable."
        )
    for name, member in members.items():
        if PureWindowsPath(name).anchor or ".." in name.split("/") or stat.S_ISLNK(member.external_attr >> 16):
            raise BadInputError(f"{path} has the member {name!r}, which leads out of its folder.")
    manifests = [name for name in members if name.rpartition("/")[2] == "repro.json"]
    if len(manifests) != 1:
        raise BadInputError(
            f"{path} holds {len(manifests)} repro.json files. Give one repro.zip that bisect-ort wrote."
        )
    prefix = manifests[0].removesuffix("repro.json")
    for name, member in members.items():
        if name.startswith(prefix) and re.fullmatch(_DATA, inner := name.removeprefix(prefix)):
            (folder / inner.rpartition("/")[0]).mkdir(exist_ok=True)
            if not inner.endswith("/"):
                with archive.open(member) as source, (folder / inner).open("wb") as destination:
                    shutil.copyfileobj(source, destination)
