"""The inputs that are found for a model that is given none."""

from pathlib import Path

import numpy as np
import pytest

from bisect_ort.examine.input_sets import Explorer
from bisect_ort.failure.classify import classify
from bisect_ort.graph.case import Case
from bisect_ort.inputs.gather import gather_inputs
from bisect_ort.inputs.generate import Steering
from bisect_ort.trials.runner import Observation, Run
from build_samples import noise, parse
from helpers import branching
from in_memory import MemoryRunner, harness_for, subject_of
from in_process import record


class InProcessReference:
    """The real CPU provider, for speed without its sandbox."""

    def run(self, case, seconds, *, keep_outputs, fresh=False, skips_errors=False):
        try:
            return Run(Observation(), record(case))
        except Exception as error:
            return Run(Observation(classify(str(error), "run")), [])


def explored(model, *sources, **steering):
    """The inputs of each set by its description, and the coverage."""
    inputs = gather_inputs(model, sources, Steering(**steering), [].append)
    case = Case(model, inputs.runs, Path())
    explorer = Explorer(harness_for(MemoryRunner(), case, reference=InProcessReference()), subject_of(case, inputs))
    sets = list(explorer.usual())
    assert not any(each.rejection for each in sets)
    return {
        each.description: {name: feed.load() for name, feed in each.runs[0].items()} for each in sets
    }, explorer.coverage()


def decoder(mask="attention_mask", past="past_key_values_0", present="present_0"):
    """As torch exports one: no two dimensions share a name, and the mask covers the cache and the new tokens."""
    return parse(
        f"""g (int64[s1,s2] input_ids, int64[s3,s4] {mask}, float[s5,s6,3] {past})
            => (float[?,?,4] y, float[?,?,3] {present}) {{
            new = Gather(table, input_ids)\n {present} = Concat<axis=1>({past}, new)
            weights = Cast<to=1>({mask})\n column = Unsqueeze(weights, last)
            both = Concat<axis=2>({present}, column)\n y = Neg(both) }}""",
        table=noise(50, 3),
        last=np.int64([2]),
    )


@pytest.mark.parametrize(
    ("declared", "nodes", "weights", "shape"),
    [
        ("N", "y = Reshape(x, w)", {"w": np.int64([3, 7])}, (21,)),
        ("b,t,d", "y = MatMul(x, w)", {"w": noise(40, 2)}, (1, 16, 40)),
        ("b,h,w,c", "t = Transpose<perm=[0,3,1,2]>(x)\n y = Conv(t, w)", {"w": noise(2, 5, 3, 3)}, (1, 64, 64, 5)),
        ("b,s", "u = Unsqueeze(x, a)\n y = Conv(u, w)", {"a": np.int64([1]), "w": noise(1, 1, 400)}, None),
        (
            "b,f,t",
            "c = Conv<strides=[2], pads=[1,1]>(x, w)\n y = Add(c, p)",
            {"w": noise(2, 80, 3), "p": noise(2, 150)},
            (1, 80, 300),
        ),
        ("b,3,h,w", "f = Flatten(x)\n y = Gemm(f, w)", {"w": noise(3 * 20 * 20, 2)}, (1, 3, 20, 20)),
    ],
    ids=["an error's numbers", "a weight", "through a transpose", "audio", "a strided position table", "two sides"],
)
def test_sizes_are_found(declared, nodes, weights, shape):
    model = parse(f"g (float[{declared}] x) => (float y) {{ {nodes} }}", **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    found = explored(model)[0]["generated inputs"]["x"].shape
    assert found == shape if shape else found[1] >= 400


@pytest.mark.parametrize("names", [(), ("arg1", "arg2", "cat_1")], ids=["usual names", "no telling names"])
def test_a_decoder_is_run_with_an_empty_cache_and_then_with_its_own(names):
    model = decoder(*names)
    mask, past = (value.name for value in model.graph.input[1:])
    sets, coverage = explored(model)
    first, step = sets["generated inputs"], sets["a second step on the cache of the first"]
    assert (first[past].shape, first[mask].shape) == ((1, 0, 3), (1, 16))
    assert (step["input_ids"].shape, step[mask].shape) == ((1, 1), (1, 17))
    np.testing.assert_array_equal(step[past], noise(50, 3)[first["input_ids"]])
    assert {len(value) for value in sets["a batch of two"].values()} == {2}
    assert coverage.never_ran == []


def test_what_the_user_set_stays_as_it_is():
    sets, _ = explored(decoder(), {"input_ids": np.int64([[5, 6, 7]])}, dimensions={"s6": 2})
    ((description, feeds),) = sets.items()
    assert description == "your inputs and generated ones"
    assert (feeds["input_ids"].tolist(), feeds["attention_mask"].shape) == ([[5, 6, 7]], (1, 5))


@pytest.mark.parametrize(
    "model",
    [
        branching("float[4] x, bool flag", "go = Identity(flag)"),
        branching("float[4] x, int64 mode", "go = Equal(mode, seven)", seven=np.int64(7)),
        branching("float[4] x", "top = ReduceMax<keepdims=0>(x)\n go = Greater(top, high)", high=np.float32(50)),
        branching("float[N] x", "n = Size(x)\n go = Greater(n, many)", many=np.int64(100)),
    ],
    ids=["a flag", "a mode", "the values", "a size"],
)
def test_both_branches_are_run(model):
    sets, coverage = explored(model)
    assert len(sets) == 2
    assert coverage.never_ran == []
