import re
from dataclasses import replace
from pathlib import Path

import pytest

from bisect_ort.facts.diagnosis import Condition
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.report.issue import render_issue
from bisect_ort.report.records import read_report
from bisect_ort.runtime.providers import CPU, PROVIDERS
from bisect_ort.runtime.target import Target
from build_samples import parse
from in_memory import MemoryRunner, case_of, chain, error, failing_on, run_in_memory


def test_the_issue_names_a_provider_only_as_the_form_does():
    in_the_form = {
        "Default CPU",
        "CoreML",
        "CUDA",
        "DirectML",
        "oneDNN",
        "OpenVINO",
        "TensorRT",
        "MIGraphX",
        "Vitis AI",
    }
    assert {provider.in_issue_form for provider in PROVIDERS} == {*in_the_form, None}
    run_in_memory(chain("Neg", "Cosh"), MemoryRunner(lambda case, trial: error() if "Cosh" in case.operators else None))
    fields = dict(re.findall(r"### (Execution.*)\n\n(.*)", issue()))
    assert fields == {"Execution Provider": "Other / Unknown", "Execution Provider Library Version": "Imaginary"}


def issue():
    return Path("out/issue.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("has_twin", "formula"), [(False, "floor(floor(height/2 - 1/2)/2 + 1/2) + 1"), (True, "floor(width/2) + 1")]
)
def test_the_node_is_shown_once_and_a_long_dimension_is_shortened(has_twin, formula):
    model = parse("g (float[N] x) => (float[N] y) { y = Cosh(x) }")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = formula

    def behave(case, trial):
        is_dynamic = any(value.type.tensor_type.shape.dim[0].dim_param for value in case.model.graph.input)
        return error(f"no luck with {formula}") if "Cosh" in case.operators and is_dynamic else None

    run_in_memory(model, MemoryRunner(behave))
    case = case_of(model)
    text = render_issue(read_report(Path("out")), case, frozen_inputs(case) if has_twin else None)
    assert len(re.findall(r"Cosh ?\(", text)) == 1
    assert "floor" not in text
    assert "dim1]" in text or '"dim1"]' in text


@pytest.mark.parametrize(
    ("failing", "in_title"),
    [
        ("with a vector as '/model/secret'", "with a vector as an operand"),
        ("with a constant for 'secret', \"it's secret\" and 'secret'", "with a constant for an operand"),
        ("with the optional input 'secret'", "with the optional input"),
        ("with mode=linear", "with mode=linear"),
    ],
)
def test_the_title_has_no_tensor_names(failing, in_title):
    report = cosh_report()
    report = replace(report, diagnosis=replace(report.diagnosis, trigger=[Condition("rank", "It fails.", failing)]))
    assert f"Cosh {in_title}: error at run**" in render_issue(report, case_of(chain("Cosh")))


def cosh_report():
    run_in_memory(chain("Cosh"), MemoryRunner(failing_on("Cosh")))
    return read_report(Path("out"))


@pytest.mark.parametrize(
    ("on_cpu", "tag", "in_the_form"),
    [
        ("passes", "\\[DirectML\\] ", "DirectML"),
        ("fails with its optimizers", "\\[CPU\\] ", "Default CPU"),
        ("fails", "", "Other / Unknown"),
        ("was not run", "", "Other / Unknown"),
    ],
)
def test_directml_is_addressed_only_if_the_cpu_provider_passes(on_cpu, tag, in_the_form):
    report = cosh_report()
    reference = None if on_cpu == "was not run" else "the unoptimized CPU provider of ONNX Runtime 1.99.0"
    report = replace(
        report,
        target=Target("DmlExecutionProvider"),
        environment=replace(report.environment, reference=reference),
        reference_failure=report.failure if on_cpu == "fails" else None,
        diagnosis=replace(report.diagnosis, fails_on_optimized_cpu=on_cpu == "fails with its optimizers"),
    )
    text = render_issue(report, case_of(chain("Cosh")))
    assert f"Suggested title: **{tag}Cosh" in text
    assert f"### Execution Provider\n\n{in_the_form}\n" in text


@pytest.mark.parametrize("fails_on_cpu", [False, True])
def test_a_fault_of_an_optimizer_is_tried_on_the_cpu_provider(fails_on_cpu):
    def is_spared(trial):
        return trial.target.optimization_level == "disable" or (trial.target.provider == CPU and not fails_on_cpu)

    run_in_memory(chain("Neg", "Cosh"), MemoryRunner(failing_on("Cosh", unless=is_spared)))
    assert ("The CPU provider fails the same way, so this is no fault of Imaginary." in issue()) == fails_on_cpu
