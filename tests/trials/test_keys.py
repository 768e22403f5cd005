"""A resumed run finds its answers again, also after the code has gained a field or a setting."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from bisect_ort import BadInputError
from bisect_ort.runtime.target import Target
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.memo import identity_of
from bisect_ort.trials.runner import Trial

TRIAL = Trial(Target("CPUExecutionProvider"), 10)


@dataclass(frozen=True)
class LaterTrial(Trial):
    profile: bool = False


@dataclass(frozen=True)
class LaterTarget(Target):
    threads: dict = field(default_factory=dict)


def test_a_new_field_at_its_default_changes_no_key():
    assert identity_of(LaterTrial(LaterTarget("CPUExecutionProvider"), 10)) == identity_of(TRIAL)


def test_a_new_field_that_is_set_is_another_question():
    assert identity_of(LaterTrial(TRIAL.target, 10, profile=True)) != identity_of(TRIAL)


def test_the_time_limit_and_the_plugins_are_no_part_of_a_key():
    assert identity_of(Trial(replace(TRIAL.target, plugins=("A",)), 99)) == identity_of(TRIAL)


def test_a_journal_that_is_older_than_a_setting_is_resumed_at_its_default_only():
    path, defaults = Path("journal.jsonl"), {"--later": False}
    with contextlib.closing(Journal(path, {"the model": "a"})) as journal:
        journal.put("key", 1)
    with contextlib.closing(Journal(path, {"the model": "a", "--later": False}, defaults)) as journal:
        assert journal.get("key") == 1
    with pytest.raises(BadInputError, match="--later changed from False to True"):
        Journal(path, {"the model": "a", "--later": True}, defaults)
