"""Holds the files in which values travel to and from workers. A file lives exactly as long as its `Feed`."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from bisect_ort.graph.case import Feed, Value, arrays_in
from bisect_ort.runtime.worker import read_value, write_value

FEWEST_BYTES_MAPPED = 8 * 1024**2
MOST_BYTES_HELD = 64 * 1024  # of a value that stays in memory too. On Windows, opening a file again takes longer.


def _load(path: Path) -> Value:
    with path.open("rb") as file:
        value: Value = read_value(file)
    return value


def _from_bytes(content: bytes) -> Value:
    value: Value = read_value(io.BytesIO(content))
    return value


def _mapped(path: Path, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Value:
    return np.asarray(np.memmap(path, dtype, "c", offset, shape))


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


class ValueStore:
    def __init__(self, scratch: Path) -> None:
        # Never the same path twice: the feeds of an earlier call delete their files whenever they are collected.
        self._folder = Path(tempfile.mkdtemp(prefix="values-", dir=scratch))
        self._numbers = itertools.count()
        self._files: weakref.WeakKeyDictionary[Feed, Path] = weakref.WeakKeyDictionary()

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def file_of(self, feed: Feed) -> Path:
        """Returns the feed's file, and writes it the first time."""
        if feed not in self._files:
            path = self.new_path()
            with path.open("wb") as file:
                write_value(file, feed.load())
            self._own(feed, path)
        return self._files[feed]

    def adopt(self, path: Path) -> Feed:
        """Takes over a file that a worker wrote. Only a small value is held in memory."""
        with path.open("rb") as file:
            line = file.readline()
            header, start, content = json.loads(line), len(line), line + file.read(MOST_BYTES_HELD)
            is_small, checksum, size = len(content) < MOST_BYTES_HELD, xxhash.xxh3_128(content), len(content)
            if not is_small:
                checksum, size = hashlib.file_digest(file, lambda: checksum), file.tell()
        load = partial(_from_bytes, content) if is_small else partial(_load, path)
        if "items" in header:
            dtype, shape = next((array.dtype for array in arrays_in(load())), None), None
        else:
            dtype, shape = np.dtype(header["dtype"]), tuple(header["shape"])
        # Mapping saves a copy. But Windows would not delete the file for as long as an array shows it.
        if dtype is not None and dtype.kind == "f" and shape and size >= FEWEST_BYTES_MAPPED and os.name != "nt":
            load = partial(_mapped, path, start, dtype, shape)
        feed = Feed(checksum.hexdigest(), dtype, shape, size, load, partial(_digest_of, path))
        self._own(feed, path)
        return feed

    def discard(self, prefix: Path) -> None:
        """Deletes the outputs that a failed job had written so far."""
        for path in self._folder.glob(f"{prefix.name}-*"):
            _delete(path)

    def _own(self, feed: Feed, path: Path) -> None:
        self._files[feed] = path
        weakref.finalize(feed, _delete, path)
