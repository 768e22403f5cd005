"""A runner and a reference that compute a few operators with numpy, for quick tests of the steps' logic."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case, Feed
from bisect_ort.inputs.gather import Inputs
from bisect_ort.kinds import steps_for
from bisect_ort.prepare import rules_for
from bisect_ort.progress import Listener
from bisect_ort.report.workspace import Workspace
from bisect_ort.run import run
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.protocol import Capabilities
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import Limits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.runner import Backends, Evaluator, Observation, Run
from build_samples import noise, parse

CAN_DO_ALL = Capabilities(settings=True, outputs=True, log=True, profile=True, stages=True)
PROVIDER = "ImaginaryExecutionProvider"
OPERATORS = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sin": np.sin,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Atan": np.arctan,
    "Tanh": np.tanh,
    "Exp": np.exp,
    "Add": np.add,
    "MatMul": np.matmul,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ReduceSum": lambda x: x.sum(dtype=np.float32, keepdims=True).astype(x.dtype),
    "Floor": np.floor,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
}
# What the tool adds in order to measure rounding and precision.
FOR_MEASURING = {"RandomUniformLike", "Cast", "Identity", "Div", "Conv"}


def chain(*operators):
    """A model of one-input operators in a row."""
    nodes = "\n".join(f"v{n + 1} = {operator}(v{n})" for n, operator in enumerate(operators))
    return parse(f"g (float[4] v0) => (float[4] v{len(operators)}) {{ {nodes} }}")


def rounded_to(bits, values):
    """As a format with the range of float32 and so many bits of mantissa holds them."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2 ** (bits + 1)) / 2 ** (bits + 1), exponent).astype(values.dtype)


def by_onnx(node, values):
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    first = values[node.input[0]]
    if node.op_type == "RandomUniformLike":
        random = np.random.default_rng(int(attributes["seed"]))
        return random.uniform(attributes["low"], attributes["high"], first.shape).astype(first.dtype)
    return ReferenceEvaluator(node).run(None, {name: values[name] for name in node.input})[0]


def compute(case, operators):
    outputs = []
    for feeds in case.runs:
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer}
        values |= {name: feed.load() for name, feed in feeds.items()}
        for node in case.model.graph.node:
            with np.errstate(all="ignore"):
                if node.op_type == "Constant":
                    values[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
                elif node.op_type in FOR_MEASURING:
                    values[node.output[0]] = by_onnx(node, values)
                else:
                    values[node.output[0]] = np.asarray(operators[node.op_type](*(values[name] for name in node.input)))
        outputs.append({value.name: Feed.of(values[value.name]) for value in case.model.graph.output})
    return outputs


def refusal(case, lacks=()):
    """What a runtime says of an operator for which it has no kernel."""
    is_measuring = (
        "RandomUniformLike" in case.operators or b"/wider" in case.serialized or case.model.graph.name == "gauge"
    )
    lacking = set(case.operators) - ({*OPERATORS, *(FOR_MEASURING if is_measuring else ())} - set(lacks))
    return Observation(Failure("error", "create", f"NOT_IMPLEMENTED : {min(lacking)}")) if lacking else None


def error(message="no luck"):
    return Observation(Failure("error", "run", message))


def taking(seconds, trial):
    """What a run of that length shows under the trial's limit."""
    if seconds <= trial.seconds:
        return Observation(seconds=seconds)
    return Observation(Failure("hang", "run", f"No answer within {trial.seconds:g} s."), seconds=trial.seconds)


@dataclass
class MemoryRunner:
    """`behave(case, trial)` returns an observation, or None for a plain pass. `wrong` replaces operators."""

    behave: object = lambda case, trial: None
    wrong: dict = field(default_factory=dict)
    optimizers: tuple = ()
    asked: list = field(default_factory=list)
    session_seconds: float = 0  # that making a session is said to take
    run_seconds: float = 0
    can = CAN_DO_ALL

    @property
    def runs(self):
        return len(self.asked)

    def run(self, case, trial):
        self.asked.append((case, trial))
        facts = LogFacts(list(self.optimizers), list(self.optimizers), {PROVIDER: case.node_count})
        if trial.log and trial.create_only:
            return Run(Observation(facts=facts), [])
        if self.run_seconds > (trial.stop_if_slower_than or np.inf):
            case = case.with_runs(case.runs[:1])
            self.asked[-1] = case, trial
        seen = self._ending(case, trial) or refusal(case) or Observation()
        if self.session_seconds or self.run_seconds:
            each = [self.run_seconds] * len(case.runs) * seen.ran_through
            seconds = self.session_seconds + sum(each)
            seen = replace(seen, seconds=seconds, run_seconds=each, fastest_run=min(each, default=None))
        outputs = compute(case, OPERATORS | self.wrong) if seen.ran_through and trial.compare else []
        return Run(replace(seen, facts=facts) if trial.log else seen, outputs)

    def _ending(self, case, trial):
        """A shared session must say which of its runs has failed."""
        if not trial.has_limit_per_run:
            return self.behave(case, trial)
        for count in range(1, len(case.runs) + 1):
            if (seen := self.behave(case.with_runs(case.runs[:count]), trial)) and not seen.ran_through:
                return replace(seen, failed_run=count - 1)
        return seen

    def require_fair_limit(self, target, seconds):
        pass


@dataclass
class MemoryReference:
    """It has no kernel for the operators in `lacks`. `in_new_process(case)` may return other operators to use there."""

    lacks: tuple = ()
    in_new_process: object = lambda case: {}

    def run(self, case, seconds, *, keep_outputs, fresh=False, skips_errors=False):
        if refused := refusal(case, self.lacks):
            return Run(refused, [])
        operators = OPERATORS | (self.in_new_process(case) if fresh else {})
        return Run(Observation(), compute(case, operators))


def case_of(model, values=None):
    return Case(model, [{model.graph.input[0].name: Feed.of(noise(4) if values is None else values)}], Path())


def harness_for(runner, case, journal=None, reference=None, listener=None, **settings):
    options = Options(**settings)
    limits = Limits(max_trials=options.max_trials or np.inf)
    journal = Journal() if journal is None else journal
    reference = reference or MemoryReference()
    backends = Backends(runner, reference, [Evaluator(reference, "numpy")])
    return Harness(backends, rules_for(case, options, 2**40), journal, listener or Listener(), limits)


def subject_of(case, inputs=None):
    return Subject(
        name="model.onnx",
        case=case,
        untouched=case,
        inputs=inputs or Inputs(case.runs, [], []),
        target=Target(PROVIDER),
        environment=Environment("1.99.0", [], "3.11", "Linux", "", "x86_64", [], "numpy"),
        scratch=Path("out/.scratch").absolute(),
    )


def run_in_memory(model, runner, journal=None, values=None, reference=None, listener=None, **settings):
    """The whole of `run`, with its results in `out`."""
    case, options = case_of(model, values), Options(overwrite=True, **settings)
    subject = subject_of(case)
    with Workspace(Path("out").absolute(), options, None) as workspace:
        workspace.discard_earlier_result()
        return run(
            harness_for(runner, case, journal, reference, listener, **settings),
            subject,
            Expectation(in_one_session=options.wants_every_place),
            options,
            workspace,
        )


def blaming(*names):
    """Each of these nodes fails, and the first that runs is named."""

    def behave(case, trial):
        failing = [node.output[0] for node in case.model.graph.node if node.output[0] in names]
        return error(f"while running Cosh node. Name:'{failing[0]}' Status Message: no luck") if failing else None

    return behave


EIGHT_NODES = chain("Neg", "Sin", "Neg", "Cosh", "Neg", "Tanh", "Atan", "Neg")


def failing_on(*operators, unless=lambda trial: False):
    return lambda case, trial: error() if set(operators) <= set(case.operators) and not unless(trial) else None


def examined(model, runner, reference=None, expected=None, **settings):
    """The harness, and what `examine` makes of the model."""
    case = case_of(model)
    harness = harness_for(runner, case, reference=reference, **settings)
    Path("out/.scratch").mkdir(parents=True, exist_ok=True)
    return harness, examine(harness, subject_of(case), expected or Expectation()).outcome


def first_fault(model, runner, **settings):
    """The harness, and the first fault as `examine` gives it."""
    harness, fault = examined(model, runner, **settings)
    assert isinstance(fault, Fault)
    return harness, fault


def locate(harness, fault, *keep):
    return steps_for(harness, fault).locate(fault, *keep)
