"""The causes of a fallback, on a provider that takes what a test tells it to."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from bisect_ort import RuntimeUnusableError
from bisect_ort.runtime import providers
from build_samples import noise, parse
from choosy import run_on_choosy
from helpers import branching, page_text, report_in, with_functions

SCALES = np.float32([1, 1, 2, 2])


def around(nodes, opset=19, **weights):
    """`nodes` turn b into c."""
    return parse(f"g (float[N,2,3,3] X) => (float[] Y) {{ b = Tanh(X)\n {nodes}\n Y = Neg(c) }}", opset, **weights)


def groups_of(workshop, model, leaves, feeds=None, **settings):
    run_on_choosy(workshop, workshop.case(model, **feeds or {"X": noise(1, 2, 3, 3)}), leaves, **settings)
    return report_in()["placement"]["left_to_cpu"]


def is_cubic(offered):
    return offered.attribute("mode") == "cubic"


@pytest.mark.parametrize(
    ("model", "leaves", "aspect", "text"),
    [
        (
            around("c = Sin(b)", 22),
            lambda each: each.op_type == "Sin" and each.opset > 21,
            "opset",
            "Imaginary takes Sin up to opset 21, and this model is at 22.",
        ),
        (
            around('c = Resize<mode="cubic">(b, , scales)', scales=SCALES),
            is_cubic,
            "attribute:mode",
            "Imaginary leaves Resize with mode=cubic, and takes it with mode=nearest.",
        ),
        (
            around("wide = Cast<to=11>(b)\n root = Abs(wide)\n c = Cast<to=1>(root)"),
            lambda each: each.op_type == "Abs" and each.dtype == np.float64,
            "type",
            "Imaginary leaves Abs in float64, and takes it in float32.",
        ),
        (
            around("whole = Cast<to=7>(b)\n picked = GatherND(whole, at)\n c = Cast<to=1>(picked)", at=np.int64([[0]])),
            lambda each: each.op_type == "GatherND" and each.dtype == np.int64,
            "type",
            "Imaginary leaves GatherND in int64, and takes it in float32.",
        ),
        (
            around("dims = Shape(X)\n c = Tile(b, dims)"),
            lambda each: each.op_type == "Tile" and not each.is_stored(1),
            "constant",
            "Imaginary leaves Tile with its input repeats known only at run time, and takes it with a constant there.",
        ),
        (
            around('c = Resize<mode="cubic">(b, , scales)', scales=SCALES),
            lambda each: each.op_type == "Resize" and (is_cubic(each) or each.opset > 18),
            "attribute:mode",
            "Imaginary leaves Resize with mode=cubic and at opset 19, "
            "and takes it with mode=nearest and up to opset 18.",
        ),
        (
            around("c = Sin(b)", 22),
            lambda each: each.op_type == "Sin",
            "operator",
            "Imaginary lacks Sin, in every form that was tried.",
        ),
        (
            around("c = Sin(b)"),
            lambda each: each.op_type == "Sin" and each.case.node_count > 1,
            "context",
            "Imaginary takes such a Sin alone, but not among the nodes around it.",
        ),
    ],
    ids=["opset", "attribute", "type", "a type beside indices", "constant", "two causes", "operator", "context"],
)
def test_the_cause_is_found_by_experiment(workshop, model, leaves, aspect, text):
    assert [(group["aspect"], group["text"]) for group in groups_of(workshop, model, leaves)] == [(aspect, text)]


def test_the_costliest_group_comes_first(workshop):
    nodes = "small = Sin(b)\n large = Resize(small, , scales)\n c = Erf(large)"
    model = around(nodes, scales=np.float32([1, 1, 400, 400]))
    groups = groups_of(workshop, model, lambda each: each.op_type in ("Sin", "Erf"))
    assert [group["op_type"] for group in groups] == ["Erf", "Sin"]


def test_a_node_in_a_branch_that_does_not_run_gets_its_cause(workshop):
    model, feeds = branching("float[2] x, bool go", ""), {"x": noise(2), "go": np.array(True)}
    (group,) = groups_of(workshop, model, lambda each: each.op_type == "Cos", feeds)
    assert (group["aspect"], group["seconds"]) == ("operator", None)


def test_a_node_in_a_function_is_named_with_its_call(workshop):
    graph = "g (float[2] X) => (float[2] Y) { a = local.Bend(X)\n b = Neg(a)\n Y = local.Bend(b) }"
    model = with_functions(graph, "Bend (a) => (b) { b = Sin(a) }")
    (group,) = groups_of(workshop, model, lambda each: each.op_type == "Sin", {"X": noise(2)})
    assert [node["function"] for node in group["nodes"]] == ["Bend", "Bend"]


def test_a_healthy_model_gets_one_line_for_one_session(workshop):
    result, asked = run_on_choosy(
        workshop, workshop.case(around("c = Sin(b)"), X=noise(1, 2, 3, 3)), lambda each: False
    )
    assert result.placement == "Imaginary takes the whole model: 3 nodes."
    assert [trial.log or trial.profile for _, trial in asked].count(True) == 1
    assert not Path("out/report.html").exists()


def test_a_fallback_is_no_failure_by_default_and_the_page_draws_it(workshop):
    model = around("c = Sin(b)")
    model.graph.node[1].name = "<b>bold"
    result, _ = run_on_choosy(workshop, workshop.case(model, X=noise(1, 2, 3, 3)), lambda each: each.op_type == "Sin")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert result.status == "passes"
    assert (page.count('<rect class="provider"'), page.count('<rect class="cpu"')) == (2, 1)
    assert "&lt;b&gt;bold" in page


def test_a_model_that_fails_also_says_where_it_runs(workshop):
    case = workshop.case(around("c = Sin(b)"), X=noise(1, 2, 3, 3))
    result, _ = run_on_choosy(workshop, case, lambda each: each.op_type == "Sin", lambda each: each.op_type == "Neg")
    assert [fault.kind for fault in result.faults] == ["error"]
    assert "leaves 1 to the CPU provider, which makes 2 copies between the two. On the CPU: Sin." in " ".join(
        result.summary.split()
    )
    assert "1 Sin: Imaginary lacks Sin" in result.placement
    assert "Imaginary lacks Sin" in page_text()


def test_a_model_of_which_nothing_is_taken_is_refused_with_the_cause(workshop):
    with pytest.raises(RuntimeUnusableError, match=r"took no node.*takes Sin up to opset 21"):
        model = parse("g (float[2] X) => (float[2] Y) { Y = Sin(X) }", 22)
        groups_of(workshop, model, lambda each: each.opset > 21, {"X": noise(2)})


def test_each_cause_is_a_fault_with_one_node_and_a_twin(workshop):
    case = workshop.case(around("s = Sin(b)\n t = Cos(s)\n c = Sin(t)", 22), X=noise(1, 2, 3, 3))
    leaves = lambda each: each.op_type in ("Sin", "Cos") and each.opset > 21  # noqa: E731
    result, _ = run_on_choosy(workshop, case, leaves, no_cpu_fallback=True, all=True)
    assert [(each.kind, each.stage, each.operators) for each in result.faults] == [
        ("fallback", "create", ["Sin"]),
        ("fallback", "create", ["Cos"]),
    ]
    assert len(report_in("out/1")["places"]) == 2
    assert onnx.load("out/1/twin/model.onnx").opset_import[0].version == 21
    issue = Path("out/1/issue.md").read_text(encoding="utf-8")
    assert "Imaginary would have to take Sin at opset 22" in issue
    assert "-opset 22\n+opset 21" in issue


def test_a_limit_never_turns_a_fallback_into_a_pass(workshop):
    case = workshop.case(around("c = Sin(b)"), X=noise(1, 2, 3, 3))
    result, _ = run_on_choosy(workshop, case, lambda each: each.op_type == "Sin", no_cpu_fallback=True, max_trials=3)
    assert result.failed


def test_the_type_of_a_weight_is_varied_even_if_the_model_declares_it(workshop):
    model = around("low = Less(b, X)\n same = Equal(low, yes)\n c = Cast<to=1>(same)", yes=np.array([True]))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("yes", onnx.TensorProto.BOOL, [1]))
    (group,) = groups_of(workshop, model, lambda each: each.op_type == "Equal" and each.dtype == bool)
    assert group["text"] == "Imaginary leaves Equal in bool, and takes it in float32."


def test_an_option_is_offered_only_for_the_nodes_that_the_provider_then_takes(workshop, monkeypatch):
    switch = providers.Switch({"more": "1"}, "That has its price.")
    imaginary = providers.Provider(stem="Imaginary", title="Imaginary", takes_more_with=(switch,))
    monkeypatch.setattr(providers, "PROVIDERS", (*providers.PROVIDERS, imaginary))

    def leaves(each):
        return each.op_type == "Cos" or (each.op_type == "Sin" and "more" not in each.target.session_config)

    groups = groups_of(workshop, around("s = Sin(b)\n c = Cos(s)"), leaves)
    assert {group["op_type"]: group["text"].partition(" tried.")[2] for group in groups} == {
        "Sin": " With more=1, it takes such a node as it is. That has its price.",
        "Cos": "",
    }
