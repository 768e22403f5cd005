"""Remembers what each trial showed, in the journal, so that no question is run twice."""

from dataclasses import asdict
from typing import Any

import msgspec

from bisect_ort.graph.case import Case
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.keys import key_of_question
from bisect_ort.trials.runner import Observation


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
