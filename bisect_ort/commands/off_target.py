"""What `scan --fix` and `open` share: they change a model with no provider at hand, and check that on the CPU."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisect_ort.examine.sameness import sameness_of
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.classify import is_lack_of_support
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Case
from bisect_ort.prepare import launcher_for, load_subject, rules_for
from bisect_ort.progress import Listener
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.runner import Trial
from bisect_ort.units import one_line


def options_on_the_cpu(options: Options) -> Options:
    """Keeps only the settings that say how to feed and load the model."""
    return Options(
        ep="cpu",
        inputs=options.inputs,
        shapes=options.shapes,
        dims=options.dims,
        custom_ops=options.custom_ops,
        no_known_faults=True,
        overwrite=True,
    )


@contextlib.contextmanager
def loaded_on_the_cpu(
    model: Path, on_cpu: Options, scratch: Path, kept: KeptRuntimes, listener: Listener
) -> Iterator[tuple[Harness, Subject]]:
    """Gives the model with its inputs, and a harness whose target is the tool's own CPU provider."""
    with kept.lent(on_cpu, listener) as runtimes:
        runtimes.start()
        with contextlib.closing(launcher_for(on_cpu, runtimes, scratch)) as launcher:
            subject = load_subject(model.absolute(), launcher.folder, scratch, on_cpu, runtimes, listener)
            if subject.input_problem:
                raise subject.input_problem
            backends = proven_backends(runtimes, launcher, subject.target, None, listener)
            yield (
                Harness(backends, rules_for(subject.case, on_cpu, launcher.memory_limit), Journal(), listener),
                subject,
            )


def complaint_about(
    harness: Harness, fixed: Subject, original: Case, sets: Sequence[InputSet], remarks: list[str]
) -> str | None:
    """Runs the written file beside the original on each set of inputs, and says what is wrong, if anything.

    What could not be compared is added to `remarks`.
    """

    def fails_optimized(case: Case) -> bool:
        trial = Trial(fixed.target, harness.rules.full_seconds, compare=True, weighing="truth")
        seen = harness.trials.observe(case, trial)
        return bool(seen.failure or Threshold(weighing="truth").worst(seen.differences))

    for inputs in sets:
        before, after = (each.with_runs(inputs.runs) for each in (original, fixed.untouched))
        sameness = sameness_of(harness, before, after)
        if isinstance(sameness, Difference):
            return f"The changed model no longer computes the same. {describe(sameness, 'the original')}"
        if sameness == "no answer" and inputs is sets[0]:
            remarks.append("The original gives no result to compare with, so only the changed nodes were compared.")
    after = fixed.untouched.with_runs(original.runs)
    refusal = harness.reference.observe(after, create_only=True).failure
    if refusal and not is_lack_of_support(refusal):
        return f"The CPU provider cannot load the changed model: {one_line(refusal.message, 400)}"
    if fails_optimized(after) and not fails_optimized(original):
        return "The changed model fails on the optimized CPU provider, where the original passes."
    return None
