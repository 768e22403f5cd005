"""A provider that takes only the nodes that a test allows. It stands in for causes that no real provider here has.

It logs a placement as ONNX Runtime would. The nodes themselves are run by the real CPU provider.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bisect_ort.examine.expectation import Expectation
from bisect_ort.graph.types import dtype_of, known_types
from bisect_ort.graph.walk import is_constant, nodes_in
from bisect_ort.prepare import rules_for
from bisect_ort.progress import Listener
from bisect_ort.remedy.fix.drafts import OtherTarget
from bisect_ort.report.workspace import Workspace
from bisect_ort.run import run
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import Limits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.repacking import flat_form
from bisect_ort.trials.runner import Observation, Run
from in_memory import CAN_DO_ALL, PROVIDER, error, subject_of


@dataclass
class Offered:
    """What the provider sees of a node."""

    node: object
    case: object
    target: object = None

    @property
    def op_type(self):
        return self.node.op_type

    @property
    def opset(self):
        return self.case.model.opset_import[0].version

    @property
    def dtype(self):
        return dtype_of(known_types(self.case)[self.node.input[0]])

    def attribute(self, name):
        return next((each.s.decode() or each.i for each in self.node.attribute if each.name == name), None)

    def is_stored(self, position):
        graph = self.case.model.graph
        stored = {each.name for each in graph.initializer} - {each.name for each in graph.input}
        return self.node.input[position] in stored | {node.output[0] for node in nodes_in(graph) if is_constant(node)}


@dataclass
class ChoosyRunner:
    real: object
    leaves: object
    fails_on: object = lambda offered: False  # among the nodes that it takes
    asked: list = field(default_factory=list)
    can = CAN_DO_ALL

    @property
    def runs(self):
        return len(self.asked)

    def run(self, case, trial):
        self.asked.append((case, trial))
        flat = flat_form(case)
        offered = [Offered(node, flat, trial.target) for node in nodes_in(flat.model.graph) if not is_constant(node)]
        facts = self._log_of(offered) if trial.log else LogFacts()
        if trial.target.provider == CPU:
            return self.real.run(case, trial)
        if trial.log and trial.create_only:
            return Run(Observation(facts=facts), [])
        if any(not self.leaves(each) and self.fails_on(each) for each in offered):
            return Run(replace(error(), facts=facts, failed_run=0), [])
        seen, outputs = self.real.run(case, replace(trial, target=Target(CPU, optimization_level="disable"), log=False))
        return Run(replace(seen, facts=facts), outputs)

    def _log_of(self, offered):
        nodes = {}
        for each in offered:
            nodes.setdefault(CPU if self.leaves(each) else PROVIDER, []).append(f"{each.op_type} ({each.node.name})")
        is_left = {name: bool(self.leaves(each)) for each in offered for name in each.node.output}
        read = {(name, bool(self.leaves(each))) for each in offered for name in each.node.input if name in is_left}
        copies = sum(is_left[name] != is_read_on_cpu for name, is_read_on_cpu in read)
        return LogFacts(node_counts={provider: len(own) for provider, own in nodes.items()}, nodes=nodes, copies=copies)


def run_on_choosy(workshop, case, leaves, fails_on=lambda offered: False, second_leaves=None, **settings):
    """The result of the whole of `run`, in `out`, and the trials that were asked for. There may be a second target."""
    options = Options(overwrite=True, **settings)
    runner, subject = ChoosyRunner(workshop.backends.runner, leaves, fails_on), subject_of(case)

    def harness_of(runner):
        backends = replace(workshop.backends, runner=runner, newer_releases=tuple)
        limits = Limits(max_trials=options.max_trials or float("inf"))
        return Harness(backends, rules_for(case, options, 2**40), Journal(), Listener(), limits)

    others = []
    if second_leaves:
        second = harness_of(ChoosyRunner(workshop.backends.runner, second_leaves))
        subject, others = (
            replace(subject, target_name="first"),
            [OtherTarget(second, replace(subject, target_name="second"))],
        )
    with Workspace(Path("out").absolute(), options, None) as workspace:
        workspace.discard_earlier_result()
        expected = Expectation(in_one_session=options.wants_every_place)
        return run(harness_of(runner), subject, expected, options, workspace, others), runner.asked
