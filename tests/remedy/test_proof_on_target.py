"""The new nodes of a change run on the target too. Here that is the real CPU provider, with faults put in."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Feed
from bisect_ort.progress import Listener
from bisect_ort.remedy.proof.on_target import OnTarget
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Observation, Run
from build_samples import noise, parse
from in_memory import CAN_DO_ALL

ERROR, LOST = Failure("error", "run", "no luck"), Failure("device_lost", "run", "887A0005")
POOL = "MaxPool<kernel_shape=[2], strides=[5]>"


@dataclass
class Faulty:
    """`fault(case, length)` gives a failure, a factor for the results, or None."""

    real: object
    fault: object
    peak_memory: int = 0
    sessions: list = field(default_factory=list)  # the failure of each, or None
    can = CAN_DO_ALL

    @property
    def runs(self):
        return len(self.sessions)

    def run(self, case, trial):
        faults = [self.fault(case, run["X"].shape[-1]) for run in case.runs]
        self.sessions.append(failure := next((each for each in faults if isinstance(each, Failure)), None))
        if failure:
            return Run(Observation(failure, peak_memory=self.peak_memory), [])
        seen, outputs = self.real.run(case, trial)
        scaled = [
            {name: Feed.of(feed.load() * np.float32(factor or 1)) for name, feed in run.items()}
            for run, factor in zip(outputs, faults, strict=False)
        ]
        return Run(seen, scaled)


def prover(workshop, fault, operator=POOL, rest="Y = Neg(a)", peak_memory=0):
    """A function that proves a change of the model's first node, and the sessions that it has made on the target."""
    runner = Faulty(workshop.backends.runner, fault, peak_memory)
    harness = Harness(replace(workshop.backends, runner=runner), Rules(), Journal(), Listener())
    found = SimpleNamespace(subject=SimpleNamespace(target=Target(CPU)), oracle=SimpleNamespace(is_costly=False))
    on_target = OnTarget(harness, found, set())

    def case(nodes, length=20):
        model = parse(f"g (float[1,1,N] X) => (float[1,1,?] Y) {{ {nodes}\n {rest} }}")
        return workshop.case(model, X=noise(1, 1, length))

    def proof(further="Max"):
        empty = Probe("empty inputs", case(f"a = {operator}(X)", 0).runs[0])
        old, new = case(f"a = {operator}(X)"), case(f"b = {operator}(X)\n a = {further}(b)")
        found = workshop.proof(old, new, on_target=on_target, resized=[empty])
        return found if isinstance(found, str) else found.on_target

    return proof, runner.sessions


def is_new(case):
    return bool({"Max", "Min"} & set(case.operators))


def test_a_right_change_takes_one_session_and_rounding_does_not_count(workshop):
    proof, sessions = prover(workshop, lambda case, length: 1 + 2**-22)
    found = proof()
    assert (found.places, found.compared, found.not_shown, sessions) == (1, found.probes, [], [None])
    assert found.probes > 5


@pytest.mark.parametrize("remainder", range(1, 5))
@pytest.mark.parametrize("fault", [ERROR, 1.01], ids=["an error", "a wrong result"])
def test_a_fault_at_another_remainder_of_the_stride_refutes_the_change_that_brings_it(workshop, fault, remainder):
    proof, _ = prover(workshop, lambda case, n: fault if is_new(case) and n % 5 == remainder else None)
    assert "on the target, on the shape" in proof()


def test_a_fault_that_the_old_nodes_have_too_is_named_and_withholds_nothing(workshop):
    (gap,) = prover(workshop, lambda case, length: ERROR if length == 19 else None)[0]().not_shown
    assert (gap.inputs, gap.may_be_avoidable) == ("the shape [1, 1, 19]", True)
    assert "old nodes fail too" in gap.reason


def test_an_error_must_not_become_a_wrong_result(workshop):
    proof, _ = prover(workshop, lambda case, length: (2 if length == 19 else None) if is_new(case) else ERROR)
    assert "a wrong result on the target" in proof()


@pytest.mark.parametrize("fails_elsewhere", [False, True])
def test_an_empty_tensor_counts_only_if_the_model_took_one_before(workshop, fails_elsewhere):
    def fault(case, length):
        return ERROR if not length and (is_new(case) or (fails_elsewhere and "Neg" in case.operators)) else None

    found = prover(workshop, fault, "Abs")[0]()
    assert [gap.inputs for gap in found.not_shown] == ["empty inputs"] if fails_elsewhere else "empty inputs" in found


def test_probes_lose_the_device_only_once(workshop):
    proof, sessions = prover(workshop, lambda case, length: LOST if length == 19 else None)
    assert "a lost device" in proof()
    assert "harmed the target" in proof()
    other = proof("Min")
    assert (other.probes, len(other.not_shown), sessions) == (0, 1, [LOST])


def test_an_allocation_that_is_turned_down_is_left_to_the_repair_of_the_whole_model(workshop):
    refused = Failure("memory", "run", "8007000E Not enough memory resources", code="8007000E")
    proof, _ = prover(workshop, lambda case, length: refused if "Max" in case.operators else None)
    (gap,) = proof().not_shown
    assert "when it runs apart from the model" in gap.reason
    assert proof("Min").probes > 5


def test_probes_use_up_the_memory_only_once(workshop):
    stopped = Failure("memory", "run", "The process went over the memory limit.")
    proof, sessions = prover(workshop, lambda case, length: stopped, peak_memory=Rules().memory_limit)
    assert "on the target" in proof()
    assert "harmed the target" in proof()
    assert sessions == [stopped]


@pytest.mark.parametrize(("size", "gaps"), [(5, []), (2001, ["sizes past its size of 2,001"])])
def test_a_length_that_no_probe_passes_is_named(workshop, size, gaps):
    def case(nodes):
        model = parse(f"g (float[1,C,2,2] X) => (float[1,C,2,2] Y) {{ {nodes} }}")
        return workshop.case(model, X=noise(1, 3, 2, 2))

    harness = Harness(workshop.backends, Rules(), Journal(), Listener())
    found = SimpleNamespace(subject=SimpleNamespace(target=Target(CPU)), oracle=SimpleNamespace(is_costly=False))
    old, new = case(f"Y = LRN<size={size}>(X)"), case(f"a = LRN<size={size}>(X)\n Y = Max(a)")
    proof = workshop.proof(old, new, on_target=OnTarget(harness, found, set()))
    assert [each.inputs for each in proof.on_target.not_shown] == gaps
