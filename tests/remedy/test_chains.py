"""Rewrites that match a chain of nodes: where they apply, what becomes of the earlier nodes, and their proof."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from bisect_ort.graph.walk import all_nodes
from bisect_ort.remedy import repair_search
from bisect_ort.rewrites.registry import REWRITES, Rewrite
from bisect_ort.rewrites.wiring import match_chain
from build_samples import noise, parse
from helpers import RELU_CLIP, reduce, report_in, save, with_functions
from in_memory import MemoryRunner, error, run_in_memory
from proving import agree

TWICE = "a = Transpose<perm=[1,2,0]>(x)\n y = Transpose<perm=[0,2,1]>(a)"
HEAD = "g (float[2,3,4] x, bool go) => (float[?,?,?] y"


def case_of(workshop, model):
    return workshop.case(model, x=noise(2, 3, 4), go=np.array(True))


def matched(formula, nodes):
    nodes = list(parse(f"g (float[2] x, float[2] z) => (float[2] y) {{ {nodes} }}").graph.node)
    chain = match_chain(formula, nodes[-1], {node.output[0]: node for node in nodes}.get)
    return chain and [node.output[0] for node in chain]


@pytest.mark.parametrize(
    ("formula", "nodes", "links"),
    [
        ("Neg(Abs(Sin(x)))", "a = Sin(x)\n b = Abs(a)\n y = Neg(b)", ["b", "a"]),
        ("Neg(Neg(x))", "a = Neg(x)\n b = Neg(a)\n y = Neg(b)", ["b"]),
        ("Neg(Abs(x))", "a = Sin(x)\n y = Neg(a)", None),
        ("Neg(Abs(x))", "a = ours.Abs(x)\n y = Neg(a)", None),
        ("Add(Neg(x), Abs(z))", "a = Abs(z)\n b = Neg(x)\n y = Add(b, a)", ["b", "a"]),
        ("Mul(x, Sigmoid(x))", "a = Sigmoid(x)\n y = Mul(x, a)", ["a"]),
        ("Mul(x, Sigmoid(x))", "a = Sigmoid(x)\n y = Mul(z, a)", None),
        ("Clip(Relu(x), low, high)", "a = Relu(x)\n y = Clip(a)", ["a"]),
        ("Clip(Relu(x))", "a = Relu(x)\n y = Clip(a, z)", None),
    ],
)
def test_a_formula_matches_operators_and_their_wiring_in_silence(formula, nodes, links, capsys):
    assert matched(formula, nodes) == links
    assert capsys.readouterr() == ("", "")


def in_a_branch(nodes):
    """Both branches use the same names, so the flattened model has others."""
    branches = ", ".join(f"{name}_branch = {name} () => (float[?,?,?] y) {{ {nodes} }}" for name in ("then", "else"))
    return f"out = If(go) <{branches}>"


def in_a_function(outputs):
    calls = f"{outputs.replace('y', 'p')} = local.Turn(x)\n {outputs.replace('a', 'b')} = local.Turn(p)"
    return with_functions(f"{HEAD}) {{ {calls} }}", f"Turn (x) => ({outputs}) {{ {TWICE} }}")


@pytest.mark.parametrize(
    ("model", "transposes"),
    [
        (parse(f"{HEAD}) {{ {TWICE} }}"), 1),
        (parse(f"{HEAD}, float[?,?,?] z) {{ {TWICE}\n z = Neg(a) }}"), 2),
        (parse(f"{HEAD}, float[?,?,?] a) {{ {TWICE} }}"), 2),
        (parse(f"{HEAD.replace('] y', '] z')}) {{ {TWICE}\n z = Transpose<perm=[2,0,1]>(y) }}"), 2),
        (parse(f"{HEAD.replace('] y', '] out')}) {{ {in_a_branch(TWICE)} }}"), 2),
        (parse(f"{HEAD}, float[?,?,?] out) {{ {TWICE}\n {in_a_branch('y = Neg(a)').replace(' y', ' n')} }}"), 2),
        (in_a_function("y"), 1),
        (in_a_function("y, a"), 2),
    ],
    ids=[
        "alone",
        "another node reads the first",
        "the model gives the first",
        "two chains overlap",
        "in bodies",
        "a body reads the first",
        "in a function",
        "the function gives the first",
    ],
)
def test_a_chain_is_merged_and_proved_and_its_first_node_stays_only_if_it_is_read(workshop, model, transposes):
    before = case_of(workshop, model)
    after = workshop.rewritten("merge_transposes", before)
    onnx.checker.check_model(after.model)
    assert [node.op_type for node in all_nodes(after.model)].count("Transpose") == transposes
    assert agree(workshop.outputs(after), workshop.outputs(before))
    assert workshop.proof(before, after).comparisons > 1


def test_the_proof_refutes_a_wrong_merge_whose_first_node_stays(workshop):
    before = case_of(workshop, parse(f"{HEAD}, float[?,?,?] z) {{ a = Relu(x)\n y = Clip(a)\n z = Neg(a) }}"))
    right = next(each for each in REWRITES if each.name == "merge_relu_into_clip")
    wrong = replace(right, build=lambda site, relu: site.again(relu.input(0)))
    piece = workshop.workpiece(before)
    assert "in place of 0" in workshop.proof(before, piece.rewritten(piece.nodes.values(), [wrong]).case)


@pytest.mark.parametrize(
    "model",
    [
        parse(f"{HEAD.replace('] y', '] out')}) {{ a = Transpose(x)\n {in_a_branch('y = Transpose(a)')} }}"),
        with_functions(f"{HEAD}) {{ a = Transpose(x)\n y = local.Turn(a) }}", "Turn (p) => (q) { q = Transpose(p) }"),
    ],
    ids=["a body", "a function"],
)
def test_a_chain_does_not_cross_the_edge_of(workshop, model):
    assert workshop.rewritten("merge_transposes", case_of(workshop, model)) is None


def test_the_fix_search_merges_every_chain_and_keeps_what_other_nodes_read(monkeypatch):
    def behave(case, trial):
        negated = {node.output[0] for node in case.model.graph.node if node.op_type == "Neg"}
        is_faulty = any(node.op_type == "Cos" and node.input[0] in negated for node in case.model.graph.node)
        return error() if is_faulty else None

    even = Rewrite("even", "", (), False, ("Cos",), lambda site, neg: site.again(neg.input(0)), ("Cos(Neg(x))",))
    monkeypatch.setattr(repair_search, "REWRITES", [even])
    nodes = "a = Neg(x)\n b = Cos(a)\n c = Add(a, b)\n d = Neg(c)\n y = Cos(d)"
    result = run_in_memory(parse(f"g (float[4] x) => (float[4] y) {{ {nodes} }}"), MemoryRunner(behave), fix=True)
    assert [node.op_type for node in onnx.load(result.fixed).graph.node] == ["Neg", "Cos", "Add", "Cos"]
    assert [len(each["nodes"]) for each in report_in()["fix"]["changes"]] == [2]


@pytest.mark.slow
def test_a_real_bug_is_fixed_by_merging_its_chain_at_every_place(monkeypatch):
    """FuseReluClip rejects a bound in float64."""
    monkeypatch.setattr(repair_search, "REWRITES", [each for each in REWRITES if each.chains])
    graph = """g (double[N,8] x, bool go) => (double[N,8] y) {
        a = Relu(x)\n b = Clip(a, low, high)\n c = Sin(b)\n d = local.Bound(c, low, high)
        y = If(go) <then_branch = t () => (double[N,8] g) { e = Relu(d)\n g = Clip(e, low, high) },
                    else_branch = f () => (double[N,8] h) { h = Neg(d) }> }"""
    model = with_functions(graph, "Bound (p, least, most) => (r) { q = Relu(p)\n r = Clip(q, least, most) }")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), name) for name, v in RELU_CLIP.items())
    result = reduce(save(model), fix=True, inputs={"x": noise(4, 8).astype(np.float64), "go": np.array(True)})
    changes = report_in()["fix"]["changes"]
    assert {each["rewrite"] for each in changes} == {"merge_relu_into_clip"}
    assert sum(len(each["nodes"]) for each in changes) == 3
    assert "Relu" not in [node.op_type for node in all_nodes(onnx.load(result.fixed))]
