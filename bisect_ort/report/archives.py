"""Unpacks a zip that may come from a stranger. Only the data files that the caller names are taken out."""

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
from bisect_ort.units import format_size

MAX_MEMBERS = 50_000
ALWAYS_REASONABLE = 1024**3
MAX_GROWTH = 10


@contextlib.contextmanager
def unpacked(path: Path, manifest: str, others: str, advice: str) -> Iterator[Path]:
    """Yields a temporary folder with the zip's one file called `manifest`, and those beside it that match `others`.

    `advice` says which file to give, if this one has no such manifest. An error in the block names the zip.
    """
    with tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as name:
        try:
            with zipfile.ZipFile(path) as archive:
                members = _checked_members(archive, path)
                found = [each for each in members if each.rpartition("/")[2] == manifest]
                if len(found) != 1:
                    raise BadInputError(f"{path} holds {len(found)} {manifest} files. {advice}")
                prefix, wanted = found[0].removesuffix(manifest), f"{re.escape(manifest)}|{others}"
                for each, member in members.items():
                    inner = each.removeprefix(prefix)
                    if each.startswith(prefix) and inner and re.fullmatch(wanted, inner):
                        _extract(archive, member, Path(name), inner)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
            raise BadInputError(f"{path} is not a whole, unencrypted zip archive: {error}.") from error
        except OSError as error:
            raise BadInputError(f"Cannot unpack {path}: {error.strerror or error}.") from error
        try:
            yield Path(name)
        except BadInputError as error:
            raise BadInputError(str(error).replace(name, str(path))) from error


def _checked_members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    size = sum(member.file_size for member in members.values())
    if len(members) > MAX_MEMBERS or size > max(ALWAYS_REASONABLE, MAX_GROWTH * path.stat().st_size):
        raise BadInputError(
            f"{path} would unpack to {format_size(size)} in {len(members):,} files, which is unreasonable."
        )
    for name, member in members.items():
        if PureWindowsPath(name).anchor or ".." in name.split("/") or stat.S_ISLNK(member.external_attr >> 16):
            raise BadInputError(f"{path} has the member {name!r}, which leads out of its folder.")
    return members


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, name: str) -> None:
    (folder / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
    if not name.endswith("/"):
        with archive.open(member) as source, (folder / name).open("wb") as destination:
            shutil.copyfileobj(source, destination)
