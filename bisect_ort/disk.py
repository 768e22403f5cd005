"""Moves and removes files in a way that also works on Windows.

Windows refuses to rename or delete a file, or any folder above it, while the file is open. A virus scanner or the
indexer opens every new one for a moment, and a process that was ended may hold its own for a while.
"""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PATIENCE_SECONDS = 5.0 if os.name == "nt" else 0.0  # elsewhere a refusal is final
_PAUSE_SECONDS = 0.05
_FOLDER_NOT_EMPTY = 145  # a deleted file keeps its name for as long as it is open


def is_refusal(error: BaseException | None) -> bool:
    """Whether an error may only mean that another program has the file open. Outside Windows it never does."""
    is_held = isinstance(error, PermissionError) or getattr(error, "winerror", None) == _FOLDER_NOT_EMPTY
    return is_held and PATIENCE_SECONDS > 0


def patiently(operation: Callable[[], T]) -> T:
    """Runs a file operation, and retries it for a few seconds while Windows refuses it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return operation()
        except OSError as error:
            if not is_refusal(error) or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    patiently(lambda: shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True))


def discard(path: Path) -> None:
    """Removes as much of a file or a folder as it can, and ignores what stays."""
    try:
        remove(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def move(source: Path, destination: Path) -> None:
    """Renames a file or a folder. If it stays open, it is copied instead, and the source may be left behind."""
    try:
        patiently(lambda: source.replace(destination))
    except OSError as error:
        if not is_refusal(error):
            raise
        copy_over(source, destination)
        shutil.rmtree(source, ignore_errors=True)
        with contextlib.suppress(OSError):
            source.unlink()


def copy_over(source: Path, destination: Path) -> None:
    """Makes `destination` a copy of `source` without renaming anything. Models are copied after their data files."""
    if not source.is_dir():
        patiently(lambda: shutil.copyfile(source, destination))
        return
    destination.mkdir(exist_ok=True)
    for entry in sorted(source.iterdir(), key=lambda entry: entry.suffix == ".onnx"):
        copy_over(entry, destination / entry.name)
    for entry in destination.iterdir():
        if not (source / entry.name).exists():
            remove(entry)


def new_folder(parent: Path) -> Path:
    """Creates a folder with a random name inside `parent`.

    `mkdtemp` will not do: on Windows its folder admits only the owner, and so does whatever is made in it, even once
    moved out.
    """
    folder = parent / uuid.uuid4().hex[:8]
    folder.mkdir()
    return folder


def empty_folder(path: Path) -> Path:
    """Empties and returns `path`. If some of its contents cannot be removed yet, returns a new folder inside it."""
    discard(path)
    path.mkdir(exist_ok=True)
    return new_folder(path) if any(path.iterdir()) else path


def cache_folder(*inner: str) -> Path:
    """Returns the tool's folder in the user's cache, or a folder inside it, and makes it if need be."""
    import platformdirs

    folder = Path(
        os.environ.get("BISECT_ORT_CACHE") or platformdirs.user_cache_dir("bisect-ort", appauthor=False), *inner
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder
