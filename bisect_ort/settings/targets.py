"""The value of `--target`: a table from each target's name to the settings in which it differs from the common ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from bisect_ort.errors import BadInputError

# What a target may set for itself. The rest is about the model, its inputs or the search, and holds for all.
OWN_SETTINGS = (
    *("ep", "runtime", "browser", "device_id", "provider_options", "ep_library", "session_config"),
    *("optimization_level", "disabled_optimizers", "custom_ops"),
)
MOST_TARGETS = 32
# The parts of a runtime's path that say nothing about which one it is.
_PLAIN_PARTS = re.compile(r"bin|scripts|python[\d.]*(\.exe)?|\.\.?", re.IGNORECASE)
Targets = Mapping[str, Mapping[str, Any]]


def targets_named(words: Sequence[str], tables: Targets) -> dict[str, Mapping[str, Any]]:
    """Returns the targets for values of --target, each of which is the name of a table or else `EP[@RUNTIME]`.

    The name of the latter has as little of the path as tells it apart, so that a baseline holds on other machines.
    """
    words, depths = list(dict.fromkeys(words)), Counter[str]()
    while True:
        names = {word: word if word in tables else _name_of(word, 1 + depths[word]) for word in words}
        counts = Counter(names.values())
        unclear = [word for word in words if counts[names[word]] > 1 and word not in tables]
        if not unclear:
            return {names[word]: tables[word] if word in tables else _settings_of(word) for word in words}
        if all(_name_of(word, 2 + depths[word]) == names[word] for word in unclear):
            raise BadInputError(f"--target {unclear[0]} is given twice, in two spellings. Give one.")
        depths.update(unclear)


def _settings_of(word: str) -> dict[str, str]:
    ep, at, runtime = word.partition("@")
    if not ep.strip() or (at and not runtime):
        raise BadInputError(f"--target takes EP, EP@RUNTIME or the name of a table in the settings, not {word!r}.")
    return {"ep": ep, "runtime": runtime} if runtime else {"ep": ep}


def _name_of(word: str, parts_kept: int) -> str:
    ep, _, runtime = word.partition("@")
    parts = PureWindowsPath(runtime).parts  # it takes both kinds of slash
    telling = [part for part in parts if not _PLAIN_PARTS.fullmatch(part) and part.strip("\\")] or list(parts)
    return f"{ep}@{'/'.join(telling[-parts_kept:])}" if telling else ep


def word_for(name: str, settings: Mapping[str, Any]) -> str | None:
    """Returns `EP[@RUNTIME]` for a target that was given so, and None for one that only a table can state."""
    word = "@".join(str(settings[key]) for key in ("ep", "runtime") if key in settings)
    is_plain = "ep" in settings and settings.keys() <= {"ep", "runtime"}
    return word if is_plain and any(_name_of(word, kept) == name for kept in range(1, len(word) + 1)) else None
