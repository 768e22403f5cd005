"""Remembers which steps of a kit are finished, and gives up one that keeps taking the machine down."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisect_ort.disk import empty_folder
from bisect_ort.errors import BadInputError
from bisect_ort.report.records import read_record
from bisect_ort.report.writer import Writer

STEPS_VERSION = 1
MOST_BREAKDOWNS = 2
_BROKE_DOWN = (
    f"The program or the computer stopped {MOST_BREAKDOWNS} times at the same point, so this was given up. "
    "The model may take the whole machine down."
)


@dataclass
class _Step:
    is_finished: bool = False
    problems: dict[str, str] = field(default_factory=dict)  # by target, or under "" for all
    breakdowns: int = 0  # attempts in a row that never came to an end, and began with the same `progress`
    progress: int = 0


@dataclass
class _Record:
    machine: list[str]
    steps: dict[str, _Step] = field(default_factory=dict)
    version: int = STEPS_VERSION


class Steps:
    """The state of a kit, on the disk before each step begins. It starts anew on another machine or driver."""

    def __init__(self, folder: Path, machine: Sequence[str]) -> None:
        self.folder, self._record = folder, _Record(list(machine))
        with contextlib.suppress(BadInputError):
            if (earlier := read_record(folder / "steps.json", _Record, STEPS_VERSION)).machine == self._record.machine:
                self._record = earlier
        self.has_begun = bool(self._record.steps)
        if not self.has_begun:
            empty_folder(folder)
        steps = self._record.steps.items()
        self._to_retry = {name for name, step in steps if set(step.problems.values()) - {_BROKE_DOWN}}

    def is_due(self, name: str) -> bool:
        """Whether a step is unfinished, or has met a problem in an earlier start. That may have gone since."""
        return name in self._to_retry or not self.is_finished(name)

    def is_finished(self, name: str) -> bool:
        return self._record.steps.get(name, _Step()).is_finished

    def problem(self, name: str, target: str = "") -> str | None:
        problems = self._record.steps.get(name, _Step()).problems
        return problems.get(target) or problems.get("")

    @contextlib.contextmanager
    def attempt(self, name: str, progress: int) -> Iterator[bool]:
        """Yields whether the step is still to be done. `progress` is any number that changes as it gets further.

        The attempt counts as a breakdown from its start, since a machine that goes down cannot say so afterwards.
        """
        step = self._record.steps.setdefault(name, _Step())
        step.breakdowns, step.progress = step.breakdowns if progress == step.progress else 0, progress
        if step.breakdowns >= MOST_BREAKDOWNS and self.is_due(name):
            self.finish(name, {"": _BROKE_DOWN})
        step.breakdowns += 1
        self._save()
        try:
            yield self.is_due(name)
        finally:
            step.breakdowns = 0
            self._save()

    def finish(self, name: str, problems: Mapping[str, str]) -> None:
        self._record.steps[name] = _Step(True, dict(problems))
        self._to_retry.discard(name)
        self._save()

    def _save(self) -> None:
        Writer(self.folder).write_json(self.folder / "steps.json", self._record)
