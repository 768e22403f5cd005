"""What a survey takes for evidence of a fault, on a provider whose errors are scripted."""

from bisect_ort.commands.survey.forms import Evidence, FormMaker
from bisect_ort.commands.survey.samples import Generated
from bisect_ort.commands.survey.sweep import Sweep
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.types import shape_of
from bisect_ort.known.records import KnownNode, Symptom
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.runner import Observation, Run
from in_memory import MemoryRunner, error, harness_for

NO_SHADER = "'f16' type used without 'f16' extension enabled"


def swept(behave, count=40):
    generated = Generated(0)
    samples = [generated.sample("Neg", number) for number in range(count)]
    harness = harness_for(MemoryRunner(behave), samples[0].case)
    sweep = Sweep(harness, Target(CPU))
    sweep.run(samples, are_likely_to_fail=True)
    return sweep, FormMaker(harness, sweep, generated)


def rank_of(case):
    return max((len(shape_of(value.type) or ()) for value in case.model.graph.input), default=0)


def test_an_operator_that_always_fails_does_not_lend_all_its_models_to_one_fault():
    sweep, maker = swept(lambda case, trial: error("too many axes" if rank_of(case) >= 4 else "no such kernel"))
    first = max(sweep.tried, key=lambda each: rank_of(each.sample.case))
    proven = [(first.sample, tuple(first.sample.matcher.nodes[-1:]))]
    form = maker.form_of(Evidence([KnownNode("Neg")], Symptom.of(first.failure), proven, signature=first.signature))
    assert form.conditions == ["highest rank >= 4"]
    assert form.failed < len(sweep.tried)


def test_no_model_in_float16_counts_on_an_adapter_that_lacks_it():
    def behave(case, trial):
        if any(tensor.dtype == "float16" for tensor in data_tensors(case)):
            return error(next(messages, "not met again"))
        return None

    messages = iter(["an attribute is not supported", NO_SHADER])
    sweep, _ = swept(behave, 80)
    assert next(messages, None) is None
    assert not [each for each in sweep.tried if each.failure]
    assert sweep.refused


class LosingTheDevice(MemoryRunner):
    def run(self, case, trial):
        self.asked.append((case, trial))
        return Run(Observation(Failure("device_lost", "create", "887A0005")), [])


def test_no_fallback_is_tested_on_an_operator_that_has_lost_the_device():
    runner, samples = LosingTheDevice(), [Generated(0).sample("Neg", number) for number in range(10)]
    sweep = Sweep(harness_for(runner, samples[0].case), Target(CPU))
    placed = [each for each in map(sweep.placed, samples) if each]
    assert [each.failure.kind for each in placed] == ["device_lost"]
    assert runner.runs == 1
