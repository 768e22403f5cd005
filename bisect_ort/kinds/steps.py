"""The steps that every kind of fault goes through, as most kinds take them."""

from collections.abc import Iterator
from typing import Generic

from bisect_ort.diagnose.diagnose import diagnose
from bisect_ort.facts.fault import AnyFault, Keep, ignore
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.reduction.confirm import confirm
from bisect_ort.reduction.locate import locate_in_whole
from bisect_ort.reduction.minimize import minimize
from bisect_ort.trials.harness import Harness


class Steps(Generic[AnyFault]):
    """Each step returns a value and changes nothing. A kind of fault overrides the steps that it takes differently.

    A step that takes long gives each improvement to `keep` as well, since a limit or Ctrl-C can end it at any trial.
    """

    needs_diagnosis = True  # False if `evident_cause` is all that there is to say

    def __init__(self, harness: Harness) -> None:
        self.harness = harness

    def locate(self, fault: AnyFault, keep: Keep = ignore) -> AnyFault:
        """Returns the fault with the nodes that it needs, and with enough tries if it is flaky."""
        return locate_in_whole(self.harness, fault, keep)

    def minimize(self, fault: AnyFault, keep: Keep = ignore) -> AnyFault:
        """Returns the located fault with as small and plain a case as still shows it."""
        return minimize(self.harness, fault, keep)

    def confirm(self, fault: AnyFault, keep: Keep = ignore) -> tuple[AnyFault, Repro | None]:
        """Writes the repro and runs it in a new process. The fault has a larger case if it had to go back to one."""
        return confirm(self.harness, fault, keep)

    def evident_cause(self, fault: AnyFault, repro: Repro | None) -> Cause | None:
        """Returns the cause if it takes no trial. It is reported even with `--no-diagnose`, or past a limit."""
        return None

    def diagnose(self, fault: AnyFault, repro: Repro) -> Iterator[Cause]:
        """Yields the cause, and then again with its trigger and twin, so that a limit loses only the latter."""
        return diagnose(self.harness, fault, repro)

    def found_with(self, fault: AnyFault) -> Iterator[AnyFault]:
        """Yields the further faults that finding this one has shown, which need no new examination."""
        return iter(())
