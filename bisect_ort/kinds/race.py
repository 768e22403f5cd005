"""The steps of a model that passes alone, and fails when several threads run it."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.changed_settings import LOCK
from bisect_ort.facts.diagnosis import ONNX_RUNTIME, Condition, Diagnosis, Evidence
from bisect_ort.facts.fault import Keep, Race, ignore
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.kinds.steps import Steps
from bisect_ort.reduction.locate import locate_in_whole
from bisect_ort.runtime.target import Target
from bisect_ort.trials.verdict import Verdict


class RaceSteps(Steps[Race]):
    """A race is located and minimized like an error, since its trials fail if the threads fail in any way."""

    def locate(self, fault: Race, keep: Keep = ignore) -> Race:
        return locate_in_whole(self.harness, fault, keep, is_flaky=fault.has_passed_before)

    def diagnose(self, fault: Race, repro: Repro) -> Iterator[Cause]:
        """Runs the repro alone, under a lock, and with the sessions shared in the other way.

        No other setting is tried. Each changes the timing, so a pass with one would say nothing of the cause.
        """
        self.harness.progress.begin("diagnose")
        experiments, target = Experiments(self.harness, repro.oracle, repro.case), repro.oracle.target
        other = replace(target, session_per_thread=not target.session_per_thread)
        alone, locked = experiments.run("one thread", target.alone()), experiments.run_with(LOCK)
        failing = [target]
        if experiments.run(other.threading.removeprefix("from "), other) is Verdict.SAME:
            failing.append(other)
            if locked is Verdict.PASS:
                locked = experiments.run(f"{other.threading.removeprefix('from ')}, and {LOCK}", LOCK.applied_to(other))
        is_cured = alone is Verdict.PASS and locked is Verdict.PASS
        is_allowed = target.facts.allows_shared_session or any(each.session_per_thread for each in failing)
        when = f"from {target.threads} threads"
        diagnosis = Diagnosis(
            blame="concurrency" if is_cured else "unknown",
            sentence=_sentence(failing, is_cured=is_cured),
            experiments=experiments.record,
            report_to=ONNX_RUNTIME if is_allowed or not is_cured else None,
            trigger=[Condition("threads", f"It fails {when}, and passes from one.", when)] * (alone is Verdict.PASS),
        )
        yield Cause(diagnosis, Evidence(cures=[LOCK] * is_cured))


def _sentence(failing: list[Target], *, is_cured: bool) -> str:
    if not is_cured:
        return (
            "The cause cannot be told: the repro fails even if a lock keeps its runs apart. "
            "It may need many runs or several sessions, and not runs at the same time."
        )
    if failing[1:]:
        where = "in one session and in a session for each thread"
    elif failing[0].session_per_thread:
        where = "in a session for each thread, but not in one session"
    else:
        where = "in one session, but not in a session for each thread"
    return (
        f"Runs at the same time disturb each other: the repro fails {where}, and passes with {LOCK}. "
        f"{failing[0].facts.on_threads}"
    )
