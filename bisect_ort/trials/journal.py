"""Writes each result down before the next trial. The search is deterministic, so replaying them resumes it."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bisect_ort.disk import remove
from bisect_ort.errors import BadInputError

JOURNAL_VERSION = 1
SYNC_SECONDS = 1  # of work that a power cut may cost. Waiting for the disk takes longer than a small trial.


def _line(record: Mapping[str, Any]) -> bytes:
    body = json.dumps(record).encode()
    return b"%08x %s\n" % (zlib.crc32(body), body)


def intact_records(data: bytes) -> Iterator[dict[str, Any]]:
    """Yields the records of a journal that are whole.

    A power cut can tear or blank a line. Its checksum shows that, and only that verdict is lost.
    """
    for line in data.split(b"\n"):
        checksum, _, body = line.partition(b" ")
        if checksum == b"%08x" % zlib.crc32(body):
            try:
                record = json.loads(body)
            except (ValueError, RecursionError):
                continue
            if isinstance(record, dict):
                yield record


class Journal:
    """An append-only table from keys to JSON values. Without a path, it lives in memory."""

    def __init__(
        self,
        path: Path | None = None,
        identity: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """Opens or starts a journal. `identity` is all that verdicts depend on, and an existing one must have the same.

        `defaults` stand for the settings that an existing journal does not mention, because it is older than they are.
        """
        self._entries: dict[str, Any] = {}
        self._path, self._file, self._synced_at = path, None, time.monotonic()
        if path is None:
            return
        identity = json.loads(json.dumps(identity or {}))
        records = list(intact_records(path.read_bytes())) if path.exists() else []
        if records:
            _require_same(records[0], identity or {}, json.loads(json.dumps(defaults or {})))
            self._entries = {str(r["key"]): r["value"] for r in records[1:] if {"key", "value"} <= r.keys()}
        self._file = path.open("ab", buffering=0)
        self._append(b"\n" if records else b"\n" + _line({"version": JOURNAL_VERSION, "identity": identity}))

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        self._entries[key] = value
        self._append(_line({"key": key, "value": value}))

    def _append(self, data: bytes) -> None:
        if self._file:
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() - self._synced_at > SYNC_SECONDS:
                self.sync()

    def sync(self) -> None:
        """Waits until the disk has every record, so that they outlast the machine too, and not only this process."""
        if self._file:
            os.fsync(self._file.fileno())
            self._synced_at = time.monotonic()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def discard(self) -> None:
        """Deletes the file, when there is nothing to resume."""
        self.close()
        if self._path:
            remove(self._path)


class JournalSection(Journal):
    """A part of a journal with keys of its own, since a trial's key does not say which runtime has run it."""

    def __init__(self, whole: Journal, identity: Mapping[str, Any]) -> None:
        super().__init__()
        self._whole, self._prefix = whole, hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]

    def get(self, key: str) -> Any:
        return self._whole.get(f"{self._prefix} {key}")

    def put(self, key: str, value: Any) -> None:
        self._whole.put(f"{self._prefix} {key}", value)

    def sync(self) -> None:
        self._whole.sync()


def _require_same(header: dict[str, Any], identity: Mapping[str, Any], defaults: dict[str, Any]) -> None:
    advice = "Run as before, or start again with --overwrite."
    earlier = header.get("identity")
    if not isinstance(earlier, dict):
        raise BadInputError("Cannot resume: the start of the journal is damaged. Start again with --overwrite.")
    if header.get("version") != JOURNAL_VERSION:
        raise BadInputError(f"Cannot resume: the journal has version {header.get('version')}. Upgrade bisect-ort.")
    earlier = earlier | {name: value for name, value in defaults.items() if name not in earlier}
    changes = [
        f"{name} changed" + ("" if name in ("the model", "the inputs") else f" from {earlier.get(name)} to {value}")
        for name, value in (dict.fromkeys(earlier) | dict(identity)).items()
        if earlier.get(name) != value
    ]
    if changes:
        raise BadInputError(f"Cannot resume: {'; '.join(changes)}. {advice}")
