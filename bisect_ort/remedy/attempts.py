"""Keeps and logs why each rewrite was not used, so that a run without a fix can say so."""

import logging

from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.rewrites.apply import Crash
from bisect_ort.rewrites.site import Refusal
from bisect_ort.units import counted

log = logging.getLogger(__name__)

AT_THE_LIMIT = "nothing was run, since the search had reached its limit on attempts"


class Attempts:
    """The reasons for one fault. Each completes "With this rewrite, ...".

    A rewrite *suits* the fault if it is written for one of its operators, and is otherwise a general one.
    """

    def __init__(self) -> None:
        self.has_tried = False  # whether any rewrite got past its guard and then failed
        self._suited: dict[str, list[str]] = {}  # by name, what came of each attempt
        self._refusals: dict[str, dict[str, str]] = {}  # by name, the first refusal for each operator
        self._otherwise: dict[str, str] = {}
        self._applicable: set[str] = set()
        self._general: list[Experiment] = []
        self._unhelpful: dict[str, None] = {}
        self._logged: set[tuple[str, str]] = set()

    def suits(self, name: str, otherwise: str = AT_THE_LIMIT) -> None:
        """Marks a rewrite as one that `listed` must account for, by `otherwise` if nothing else is noted of it."""
        self._suited.setdefault(name, [])
        self._otherwise[name] = otherwise

    def applies(self, name: str) -> None:
        """Notes that a rewrite's guard holds somewhere, so its refusals elsewhere do not explain why it is unused."""
        self._applicable.add(name)

    def refused(self, name: str, subject: str, refusal: Refusal) -> None:
        """Notes that a guard has refused `subject`, which is an operator or "model"."""
        if isinstance(refusal, Crash):
            self.failed(name, str(refusal))
        else:
            result = f"the {subject} stays as it is, since {refusal}"
            if name in self._suited or subject not in self._refusals.get(name, {}):  # a general one has many variants
                self._log(name, result)
            self._refusals.setdefault(name, {}).setdefault(subject, result)

    def skipped(self, name: str, result: str) -> None:
        """Notes why a rewrite whose guard holds was not run. That is only logged for a general one."""
        self._log(name, result)
        if name in self._suited:
            self._suited[name].append(result)

    def failed(self, name: str, result: str, *, is_telling: bool = True) -> None:
        """Notes how an attempt has ended. A general rewrite is only counted, unless its result `is_telling`."""
        self.has_tried = True
        self.skipped(name, result)
        if name not in self._suited and is_telling:
            self._general.append(Experiment(name, result))
        elif name not in self._suited:
            self._unhelpful[name] = None

    def listed(self) -> list[Experiment]:
        """Returns the suited rewrites, of which those that were tried come first, and then the general ones."""
        listed = [Experiment(name, result) for name, results in self._suited.items() for result in results]
        untried = [name for name, results in self._suited.items() if not results]
        refused = [name for name in untried if name in self._refusals and name not in self._applicable]
        for name in (name for name in untried if name not in refused):
            self._log(name, self._otherwise[name])
            listed.append(Experiment(name, self._otherwise[name]))
        listed += [Experiment(name, result) for name in refused for result in self._refusals[name].values()]
        listed += self._general
        if self._unhelpful:
            listed.append(
                Experiment(f"{counted(len(self._unhelpful), 'change')} meant for any operator", "nothing gets better")
            )
        return list(dict.fromkeys(listed))

    def _log(self, name: str, result: str) -> None:
        if (name, result) not in self._logged:
            self._logged.add((name, result))
            log.info("With %s, %s.", name, result)
