"""Remembers what each trial showed, in the journal, so that no question is run twice.

The keys must stay the same when a dataclass gains a field, or older journals could not be resumed.
"""

import hashlib
import json
from dataclasses import MISSING, Field, asdict, fields, is_dataclass
from typing import Any

import msgspec

from bisect_ort.graph.case import Case
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.runner import Observation

# Format version 1 spells these fields of `Trial` and `Target` out whatever their values are.
_ALWAYS_SPELLED_OUT = (
    *("compare", "create_only", "fresh", "log", "plot", "attempt"),
    *("provider_options", "session_config", "optimization_level", "disabled_optimizers", "free_dimensions"),
    "custom_ops",
)


def key_of_question(case: Case, how: object) -> str:
    """Hashes a case with `how`, which is a trial as `identity_of` gives it, or other plain values."""
    return hashlib.sha256((case.digest + json.dumps(how, sort_keys=True)).encode()).hexdigest()[:32]


def identity_of(record: Any) -> Any:
    """Returns a dataclass as plain values, without the fields that are at their defaults or are marked `not_in_key`."""
    if not is_dataclass(record):
        return record
    return {
        each.name: identity_of(getattr(record, each.name))
        for each in fields(record)
        if not each.metadata.get("not_in_key")
        if each.name in _ALWAYS_SPELLED_OUT or getattr(record, each.name) != _default_of(each)
    }


def _default_of(declared: Field[Any]) -> object:
    return declared.default if declared.default_factory is MISSING else declared.default_factory()


class Memo:
    """The journal as a cache of observations. It also counts those that a resumed run has taken from it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.asked: set[str] = set()  # the keys of the trials that this run has asked for
        self.replayed = 0

    def look_up(self, case: Case, how: Any, seconds: float) -> tuple[str, Observation | None]:
        """Returns the key of a question, and its answer if that is known.

        The time limit is not part of the key, since a run that ended would end the same under any limit. But a hang
        says only that the run outlasted the time that it was given, so under a longer limit it is a new question.
        """
        key = key_of_question(case, how)
        seen = self._stored(key)
        if seen and seen.hung and seen.seconds < seconds:
            key = key_of_question(case, [how, seconds])
            seen = self._stored(key)
        return key, seen

    def store(self, key: str, seen: Observation) -> Observation:
        self.journal.put(key, asdict(seen))
        return seen

    def _stored(self, key: str) -> Observation | None:
        entry = self.journal.get(key)
        return None if entry is None else msgspec.convert(entry, Observation)
