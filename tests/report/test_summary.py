"""The summary leads with the outcome and stays short, and report.html has all the rest."""

import html
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.flatten import Place
from bisect_ort.remedy import repair_search
from bisect_ort.report.records import read_report
from bisect_ort.report.summary import summarize
from bisect_ort.trials.runner import Observation
from build_samples import noise, parse
from choosy import run_on_choosy
from helpers import SAMPLES, page_text, reduce, report_in
from in_memory import MemoryRunner, chain, error, failing_on, run_in_memory

FIXED = os.path.join("out", "fixed", "model.onnx")  # noqa: PTH118
SIN = "g (float[N] x) => (float[N] y) { a = Neg(x)\n y = Sin(a) }"


def reads(case, operator, source):
    made = {node.output[0] for node in case.model.graph.node if node.op_type == source}
    return any(node.op_type == operator and node.input[0] in made for node in case.model.graph.node)


class BadOptimizer(MemoryRunner):
    """With optimizations on, a Cosh of a Tanh fails, and an Atan of a Sin is wrong."""

    def run(self, case, trial):
        is_on = trial.target.optimization_level != "disable"
        self.behave = lambda case, trial: error() if is_on and reads(case, "Cosh", "Tanh") else Observation()
        self.wrong = {"Atan": lambda x: np.arctan(x) + 1} if is_on and reads(case, "Atan", "Sin") else {}
        return super().run(case, trial)


def failure(request):
    return run_in_memory(chain("Neg", "Tanh", "Cosh"), BadOptimizer(), fix=True)


def wrong_result(request):
    return run_in_memory(chain("Neg", "Sin", "Atan"), BadOptimizer(), fix=True)


def conversion(request):
    return reduce(SAMPLES / "conversion/int8.onnx", original=SAMPLES / "conversion/original.onnx", fix=True)


def fallback(request):
    workshop = request.getfixturevalue("workshop")
    case = workshop.case(parse(SIN, 22), x=noise(4))
    leaves = lambda each: each.op_type == "Sin" and each.opset > 21  # noqa: E731
    return run_on_choosy(workshop, case, leaves, no_cpu_fallback=True, fix=True)[0]


def detour(request):
    workshop = request.getfixturevalue("workshop")
    request.getfixturevalue("monkeypatch").setattr(repair_search, "REWRITES", [])
    leaves = lambda each: each.op_type == "Compress" or (each.op_type == "Sin" and each.case.node_count > 5)  # noqa: E731
    case = workshop.case(parse(SIN), x=noise(4))
    return run_on_choosy(workshop, case, leaves, lambda each: each.op_type == "Sin", fix=True)[0]


def assert_short(summary):
    lines = summary.splitlines()
    assert lines[0].startswith(f"Fixed: {FIXED} ")
    assert len(lines) <= 15, summary
    assert max(len(line.replace(f"out{os.sep}", "")) for line in lines) <= 120, summary


@pytest.mark.parametrize(
    ("kind", "said", "only_on_the_page"),
    [
        (failure, "Fault       An error at run", "the new nodes give what the old ones do"),
        (wrong_result, "Fault       A wrong result", "times what rounding allows"),
        pytest.param(conversion, "Converter   nodes_to_exclude=", "The conversion changed", marks=pytest.mark.slow),
        pytest.param(fallback, "Fault       A fallback", "would have to take Sin", marks=pytest.mark.slow),
        pytest.param(detour, "Detour      1 node now runs on the CPU", "These take the detour", marks=pytest.mark.slow),
    ],
)
def test_a_fixed_model_with_one_fault_takes_fifteen_lines(request, kind, said, only_on_the_page):
    summary = kind(request).summary
    assert_short(summary)
    assert said in summary
    assert "(see report.html)" not in summary
    assert only_on_the_page in page_text()
    assert only_on_the_page not in summary

    # Long names and many caveats cost detail, but no row that qualifies the outcome.
    report, node = read_report(Path("out")), Place("/encoder/layer.0" * 20, "MatMul", "y")
    fix, long = (
        report.fix,
        [f"This is long sentence {number}, {'and it goes on ' * 9}to its end." for number in range(9)],
    )
    checked = replace(
        fix.verification, coverage=replace(fix.verification.coverage, on_empty_tensors=[replace(node, name="a")])
    )
    report = replace(
        report,
        fix=replace(fix, verification=checked, changes=fix.changes * 9),
        repro=replace(report.repro, nodes=[node] * 30, real_values=["weight w (all 4 elements)"] * 30),
        diagnosis=replace(report.diagnosis, passes_on_release="2.0"),
        unfinished=[Unfinished("parts", text) for text in long],
        notes=[text.replace("long", "noted") for text in long],
    )
    crowded = summarize([(report, Path("out").absolute())], Path("out").absolute())
    assert_short(crowded)
    assert {"Upgrade", "Untested", "Unfinished", "Notes"} <= set(re.findall(r"(?m)^\w+", crowded))
    assert "still holds original values" in crowded
    assert "(see report.html)" in crowded


def test_without_a_fix_the_next_step_comes_before_the_fault():
    lines = run_in_memory(chain("Neg", "Tanh", "Cosh"), BadOptimizer()).summary.splitlines()
    assert lines[0] == f"The model fails on the Imaginary provider. The repro is out{os.sep}repro.zip."
    labels = [line.split()[0] for line in lines[1:] if line[:1].strip()]
    assert labels == ["Fix", "Workaround", "Fault", "Nodes", "Symptom", "Cause", "Data", "Report", "Details"]


def test_no_fix_says_what_was_tried_and_where_the_rest_is():
    summary = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(failing_on("Cosh")), fix=True).summary
    assert summary.startswith("No fix. This still fails: an error at run in Cosh.")
    assert report_in()["no_fix"]["tried"][0]["change"] in summary
    assert f"out{os.sep}log.txt" in summary


def test_a_limit_is_said_once():
    summary = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(failing_on("Cosh")), fix=True, max_trials=9).summary
    assert summary.count("A limit was reached before a fix was verified.") == summary.count("--resume") == 1


@pytest.mark.parametrize(("settings", "first"), [({"fix": True}, ""), ({"all": True}, "1/")])
def test_the_top_page_shows_and_links_every_fault(settings, first):
    result = run_in_memory(chain("Tanh", "Cosh", "Neg", "Sin", "Atan"), BadOptimizer(), **settings)
    assert [fault.kind for fault in result.faults] == ["error", "mismatch"]
    assert re.findall(r"(?m)^Fault \d +([\w ]+)", result.summary) == ["An error at run", "A wrong result"]
    page = Path("out/report.html").read_text("utf-8")
    outcome = html.unescape(re.search("<h1.*?>(.*)</h1>", page)[1])
    assert outcome.startswith("Fixed: fixed" if result.fixed else "The model has 2 faults")
    assert re.findall(r'<h2 id="fault-\d".*?>([\w :]+)', page) == [
        "Fault 1: An error at run",
        "Fault 2: A wrong result",
    ]
    links = set(re.findall('href="(.*?)"', page))
    assert {"#fault-1", "#fault-2", f"{first}repro.zip", "2/repro.zip", "2/issue.md", "2/report.html"} <= links
    assert all(Path("out", link).exists() for link in links if link[0] != "#")
    own_page = Path("out/2/report.html").read_text("utf-8")
    assert re.findall('href="(.*?)"', own_page) == ["../report.html"]
    assert re.findall('id="(fault-.)"', own_page) == ["fault-2"]


def two_faults(**settings):
    return run_in_memory(chain("Tanh", "Cosh", "Sin", "Atan"), BadOptimizer(), fix=True, **settings)


def summary_of(report):
    return summarize([(report, Path("out").absolute())], Path("out").absolute())


def test_a_change_stands_under_the_fault_that_it_repairs_and_under_no_other():
    first, second = two_faults().summary.split("Fault 2")
    assert (first.count("Change "), second.count("Change ")) == (1, 1)
    # As when a limit has left the second fault without a report.
    whole_model, fault = summary_of(read_report(Path("out"))).split("Fault ")
    assert re.search(r"Changes     \w+ at 1 \w+ node and \w+ at 1 \w+ node", whole_model)
    assert "Change" not in fault


def test_no_fix_says_that_the_changes_so_far_are_in_a_model_that_still_fails():
    def behave(case, trial):
        is_fused = trial.target.optimization_level != "disable" and reads(case, "Cosh", "Tanh")
        return error("fused") if is_fused else failing_on("Atan")(case, trial)

    summary = run_in_memory(chain("Tanh", "Cosh", "Neg", "Atan"), MemoryRunner(behave), fix=True).summary
    assert re.search(
        r"So far      barrier_\w+ at 1 \w+ node\. out.partly-fixed.model.onnx has that, and still", summary
    )
    assert "Change " not in summary
    assert "Use --all" not in summary


def test_the_data_row_never_hides_that_weights_are_in_the_repro():
    failure(None)
    report = read_report(Path("out"))
    values = ["input x (all 2 elements)", "weight a (all 4 elements)", "weight b (its one element)"]
    summary = summary_of(replace(report, repro=replace(report.repro, real_values=values)))
    assert "still holds original values, of 1 input and 2 weights." in summary


def test_an_anonymized_repro_is_named_by_its_place_and_its_further_nodes_are_counted():
    summary = run_in_memory(chain("Neg", "Tanh", "Cosh"), BadOptimizer(), anonymize=True).summary
    assert "Nodes       Cosh '/net/Cosh_2' and 1 more" in summary
