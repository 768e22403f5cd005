"""Writes results so that a reader, or a power cut, never sees half of one."""

import contextlib
import dataclasses
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bisect_ort.disk import copy_over, discard, is_refusal, move, patiently
from bisect_ort.errors import BadInputError

LARGEST_DEFLATED = 64 * 1024**2  # weights hardly compress, and trying takes long


def _flush(path: Path) -> None:
    """Flushes a file to the disk, unless another program keeps it from being opened for writing."""
    with contextlib.suppress(PermissionError), path.open("rb+") as file:
        os.fsync(file.fileno())


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _stored_fields(record: Any) -> dict[str, Any]:
    stored = (each for each in dataclasses.fields(record) if not each.metadata.get("not_stored"))
    return {each.name: getattr(record, each.name) for each in stored}


def to_json(content: Any) -> str:
    return json.dumps(content, indent=2, default=_stored_fields) + "\n"


class Writer:
    """Drafts each result in `scratch`, which must be on the same volume, and then moves it into place."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @contextlib.contextmanager
    def _draft_of(self, path: Path) -> Iterator[Path]:
        """Gives a file to write, and then moves it to `path`. Its name is new, since the last may still be open."""
        yield (draft := self._scratch / f"draft-{uuid.uuid4().hex[:8]}")
        _flush(draft)
        path.parent.mkdir(exist_ok=True)
        move(draft, path)

    def write_text(self, path: Path, text: str) -> None:
        with self._draft_of(path) as draft:
            draft.write_bytes(text.encode("utf-8", "backslashreplace"))

    def write_json(self, path: Path, content: Any) -> None:
        self.write_text(path, to_json(content))

    def write_archive(self, folder: Path, path: Path) -> None:
        """Zips a folder without dates and owners, so that the same repro gives the same archive."""
        with self._draft_of(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for file in _files_in(folder):
                member = zipfile.ZipInfo(f"repro/{file.relative_to(folder).as_posix()}")
                member.file_size, member.external_attr = file.stat().st_size, 0o100644 << 16
                member.compress_type = (
                    zipfile.ZIP_STORED if member.file_size > LARGEST_DEFLATED else zipfile.ZIP_DEFLATED
                )
                with file.open("rb") as source, archive.open(member, "w") as destination:
                    shutil.copyfileobj(source, destination)

    def replace_folder(self, folder: Path, path: Path) -> None:
        """Moves `folder` to `path`.

        No system renames over a full folder, so the old one steps aside, and stays whole until the new one is in.
        """
        for file in _files_in(folder):
            _flush(file)
        path.parent.mkdir(exist_ok=True)
        old = path.with_name(f".{path.name}.old")
        try:
            if path.exists():
                discard(old)
                patiently(lambda: path.rename(old))
        except OSError as error:
            if not (is_refusal(error) or old.exists()):
                raise
            copy_over(folder, path)  # as when a terminal is open in it
            return
        move(folder, path)
        discard(old)


def write_report(path: Path, text: str) -> None:
    """Writes one file to a path that the user has chosen."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        Writer(path.parent).write_text(path, text)
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}.") from error
