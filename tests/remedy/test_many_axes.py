"""A chain through many axes is computed without them, and `--fix` finds out when a provider needs that."""

from dataclasses import replace

import numpy as np
import pytest

from bisect_ort.graph.types import dtype_of, inferred, shape_of, types_in
from bisect_ort.remedy.rank_limit import within_rank_limit
from bisect_ort.rewrites.many_axes import rank_of
from bisect_ort.rewrites.registry import REWRITES
from bisect_ort.runtime.target import Target
from bisect_ort.trials.runner import Observation, Trial
from build_samples import noise, parse
from in_memory import PROVIDER, MemoryRunner, error, harness_for
from proving import agree

NINE = np.int64([-1, 2, 3, 2, 1, 2, 1, 2, 2])
STORED = {"nine": NINE, "rows": np.int64([-1, 4]), "one": np.int64([1]), "column": noise(3, 1, 1, 1, 1, 1, 2)}


def most_axes(model):
    return max(len(shape_of(each) or ()) for name, each in types_in(inferred(model)).items() if name not in STORED)


def chain_of(middle):
    text = f"g (float[N,96] X) => (float[?,4] Y) {{ view = Reshape(X, nine)\n {middle}\n Y = Reshape(last, rows) }}"
    return parse(text, 18, **STORED)


@pytest.mark.parametrize(
    "middle",
    [
        "last = Transpose<perm=[0,3,6,4,7,2,1,5,8]>(view)",
        "scaled = Mul(view, column)\n last = ReduceMean<keepdims=0>(scaled, one)",
        "a, b = Split<axis=1, num_outputs=2>(view)\n last = MatMul(a, b)",
        "sizes = Shape(view)\n turned = Transpose(view)\n last = Reshape(turned, sizes)",
        "wide = Unsqueeze(view, one)\n soft = Softmax<axis=3>(wide)\n last = Flatten<axis=2>(soft)",
    ],
    ids=["transpose", "broadcast and reduce", "two branches", "a measured shape", "one more axis"],
)
def test_no_tensor_of_many_axes_is_left(workshop, middle):
    case = workshop.case(chain_of(middle), X=noise(3, 96))
    piece, (*_, in_four_axes) = workshop.workpiece(case), (each for each in REWRITES if each.name == "in_few_axes")
    after = piece.rewritten(piece.nodes.values(), [in_four_axes]).case
    assert most_axes(after.model) <= 4
    for runs in (case.runs, workshop.case(None, X=noise(1, 96)).runs):
        assert agree(*(workshop.outputs(replace(each, runs=runs)) for each in (after, case)))


@pytest.mark.parametrize(("limit", "chosen"), [(9, None), (8, 8), (6, 5), (3, None)])
def test_chains_are_lowered_to_the_most_axes_that_the_provider_holds(workshop, limit, chosen):
    runner = MemoryRunner(lambda case, trial: error() if most_axes(case.model) > limit else Observation())
    whole = workshop.workpiece(workshop.case(chain_of("last = Neg(view)"), X=noise(2, 96)))
    harness, trial = harness_for(runner, whole.case), Trial(Target(PROVIDER), 10)
    found = next(within_rank_limit(harness, trial, whole, [whole.nodes["view"]]), None)
    assert (found is None) == (chosen is None)
    if found:
        change, edited = found
        assert f"more than {chosen} axes" in change.description
        assert most_axes(edited.case.model) <= chosen


@pytest.mark.parametrize(
    ("declared", "nodes", "lowered"),
    [
        ("float[N,2,3,2,1,2,1,2,2]", "Y = Mul(X, column)", "Mul"),
        ("float16[N,2,?,2,1,2,1,2,?]", "Y = Softmax<axis=2>(X)", "Softmax"),
        ("float16[N,2,?,2,1,2,1,2,2]", "Y = Dropout(X)", None),
        ("float16[N,2,3,2,1,2,1,2,2]", "S = SequenceConstruct(X, X)  Y = ConcatFromSequence<axis=1>(S)", "Concat"),
    ],
    ids=["one open size", "several", "a node that is not lowered", "a sequence"],
)
def test_an_input_and_an_output_of_many_axes_are_flattened_on_the_cpu(workshop, declared, nodes, lowered):
    element = declared.partition("[")[0]
    model = parse(f"g ({declared} X) => ({element}[?,?,?,?,?,?,?,?,?] Y) {{ {nodes} }}", 18, **STORED)
    case = workshop.case(model, X=noise(2, *NINE[1:]).astype(np.float32 if element == "float" else element))
    whole, runner = (
        workshop.workpiece(case),
        MemoryRunner(lambda case, trial: error() if most_axes(case.model) > 8 else Observation()),
    )
    trial = Trial(Target(PROVIDER), 10)
    change, edited = next(within_rank_limit(harness_for(runner, case), trial, whole, whole.nodes.values()))
    assert change.rewrite == "many_axes_on_the_cpu"
    assert agree(workshop.outputs(edited.case), workshop.outputs(case))
    after = workshop.workpiece(edited.case)
    with_many = [node for node in after.nodes.values() if any(rank_of(name, after.facts) > 8 for name in node.input)]
    halves = [node for node in with_many if dtype_of(after.facts.types[node.input[0]]) == np.float16]
    assert {node.op_type for node in halves} <= {"Compress", "Cast"}  # a provider would keep any other
    assert lowered not in {node.op_type for node in with_many if node.op_type != "Concat" or node.input[1:]}
