"""Checks a fixed model on the optimized CPU provider, which an application falls back to where it finds no GPU."""

from dataclasses import replace

from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import OnCpu
from bisect_ort.facts.subject import Subject
from bisect_ort.remedy.fix.drafts import Failed
from bisect_ort.remedy.verify import Candidate, verify
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict


def check_on_cpu(harness: Harness, users: Subject, fixed: Subject, cured: Fault) -> OnCpu | Failed | None:
    """Runs a fixed model on the optimized CPU provider, and refuses it if it fails and the user's own model passes.

    That is the CPU provider of the subjects' runtime. Returns None if the runtime cannot be told to use it.
    """
    if not harness.trials.can.settings:
        return None
    on_cpu = replace(users.target.as_reference(), optimization_level="all")
    # The fault was not seen on this provider, so its own tries and new processes are not needed.
    oracle = replace(cured.oracle, tries=1, isolated=False, threshold=None)
    expected = Expectation(cured=replace(cured, oracle=oracle), needs_only_a_verdict=True)
    verified = verify(harness, Candidate(replace(fixed, target=on_cpu), expected))
    if verified.verdict is Verdict.PASS:
        return "passes"
    if verify(harness, Candidate(replace(users, target=on_cpu), expected)).verdict is not Verdict.PASS:
        return "fails_as_the_original"
    what = f"has {verified.fault.failure.phrase}" if verified.fault else verified.result
    return Failed(f"{what} on the optimized CPU provider, where the original passes")
