"""Takes the customer's paths, user name and machine name out of an answer.

Those get in through a runtime's messages and the paths of settings. The names in a model are the developer's own, and
must stay as they are: a fix is made again by them, and they often look like paths.
"""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from bisect_ort.report.privacy import WINDOWS_FOLDERS, without_user_and_host

# The fields that can quote a runtime, a program or an error of the system.
_QUOTING = ("message", "problem", "text", "reason", "notes", "sentence", "result", "change", "unexpected_outputs")
_LIBRARIES = ("custom_ops", "ep_library")


class Scrubber:
    """Works on JSON, so that it reaches a field of any depth."""

    def __init__(self, own_folders: Sequence[Path]) -> None:
        """`own_folders` are known by their text, whatever odd characters they have."""
        folders = {*own_folders, *(each.resolve() for each in own_folders), Path.home()}
        longest_first = sorted((each for each in folders if each.name), key=lambda each: -len(str(each)))
        spellings = (r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", str(each)))) for each in longest_first)
        self._folders = re.compile(rf"(?:{'|'.join(spellings)})(?!\w)[\\/]*", re.IGNORECASE)

    def scrubbed(self, value: Any, key: str = "") -> Any:
        """Returns a value of a record. `key` is the name of the field that has it."""
        if isinstance(value, list):
            return [self.scrubbed(item, key) for item in value]
        if isinstance(value, dict):
            return _with_words_of_its_message({name: self.scrubbed(item, name) for name, item in value.items()})
        if not isinstance(value, str):
            return value
        if key == "command":
            return None
        if key in _LIBRARIES:
            return PureWindowsPath(value).name
        return (
            without_user_and_host(WINDOWS_FOLDERS.sub("", self._folders.sub("", value))) if key in _QUOTING else value
        )


def _with_words_of_its_message(record: dict[str, Any]) -> dict[str, Any]:
    """Drops the words of a signature that have gone from its failure's message, as part of a folder's name can."""
    signature, failure = record.get("signature"), record.get("failure")
    if not (isinstance(signature, dict) and isinstance(failure, dict)):
        return record
    left = {*re.findall(r"[A-Za-z]+", failure["message"]), "threads"}
    kept = {key: [word for word in signature[key] if word in left] for key in ("words", "names")}
    return record | {"signature": signature | kept}
