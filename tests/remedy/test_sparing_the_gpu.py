"""What `--fix` does not run, for fear of a reset. The provider is `choosy`'s, and its nodes run on the CPU provider."""

from dataclasses import replace

import pytest

import choosy
from bisect_ort.failure.failure import Failure
from bisect_ort.remedy import repair_search
from bisect_ort.rewrites.registry import Rewrite
from bisect_ort.trials.runner import Observation, Run
from build_samples import noise, parse
from helpers import report_in

LOST = Observation(Failure("device_lost", "run", "887A0005", "887A0005"))


@pytest.fixture
def losses(monkeypatch):
    """The provider loses its device on Softsign and ReverseSequence. The list gets the operators of each such run."""
    lost, run = [], choosy.ChoosyRunner.run

    def losing(self, case, trial):
        harmful = [node for node in case.model.graph.node if node.op_type in ("Softsign", "ReverseSequence")]
        if not trial.create_only and any(not self.leaves(choosy.Offered(node, case)) for node in harmful):
            lost.append(case.operators)
            return Run(LOST, [])
        return run(self, case, trial)

    monkeypatch.setattr(choosy.ChoosyRunner, "run", losing)
    monkeypatch.setattr(repair_search, "MENDS", [])
    return lost


def fix(workshop, nodes, leaves):
    case = workshop.case(parse(f"g (float[N] x) => (float[N] y) {{ {nodes} }}"), x=noise(4))
    fails_on = lambda offered: offered.op_type in ("Sin", "Cos") and not offered.node.input[0].startswith("kept")  # noqa: E731
    return choosy.run_on_choosy(workshop, case, leaves, fails_on, fix=True)


def is_detoured(offered):
    return offered.op_type == "Sin" and offered.case.node_count > 5


@pytest.mark.parametrize("moves_nodes", [False, True])
def test_a_carrier_that_the_provider_has_is_never_run(workshop, losses, monkeypatch, moves_nodes):
    monkeypatch.setattr(repair_search, "REWRITES", [])
    leaves = lambda offered: offered.op_type == "SequenceAt" or (moves_nodes and is_detoured(offered))  # noqa: E731
    result, asked = fix(workshop, "y = Sin(x)", leaves)
    assert not losses
    assert not [case for case, trial in asked if "Compress" in case.operators and not trial.create_only]
    assert bool(result.fixed) == moves_nodes
    if not moves_nodes:
        tried = [each["result"] for each in report_in()["no_fix"]["tried"]]
        assert tried.count("nothing was run, since the provider takes the carrier ReverseSequence") == 1
        assert "nothing was run, since the nodes stay on the provider" in tried


def test_a_carrier_that_the_provider_has_only_in_the_whole_model_is_not_run_there(workshop, losses, monkeypatch):
    def leaves(offered):
        return is_detoured(offered) or (offered.op_type == "ReverseSequence" and "Neg" not in offered.case.operators)

    monkeypatch.setattr(repair_search, "REWRITES", [])
    result, _ = fix(workshop, "a = Neg(x)\n y = Sin(a)", leaves)
    assert not result.fixed
    assert not losses
    assert any("was not run" in each["result"] for each in report_in()["no_fix"]["tried"])


def test_a_rewrite_that_has_lost_the_device_is_not_tried_again_for_any_fault(workshop, losses, monkeypatch):
    def harmful(site):
        return site.op("Add", site.again(site.input(0))[0], site.op("Softsign", site.op("Sub", *site.inputs * 2)))

    def helpful(site):
        site.op("Identity", site.input(0))
        site.made[-1].output[0] = kept = f"kept{site.op_type}"
        return site.op("Neg", site.op("Neg", site.op("Neg", site.op("Neg", site.again(kept)[0]))))  # the larger one

    first = Rewrite("harmful", "One way.", (), False, ("Sin", "Cos"), harmful)
    rewrites = [
        first,
        replace(first, description="Its variant."),
        replace(first, name="helpful", description="Helps.", build=helpful),
    ]
    monkeypatch.setattr(repair_search, "REWRITES", rewrites)
    result, _ = fix(workshop, "a = Sin(x)\n y = Cos(a)", lambda offered: False)
    assert result.fixed
    assert len(losses) == 1
