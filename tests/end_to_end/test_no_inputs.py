"""With no inputs given, the tool finds some that the model accepts, and that reach all of it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bisect_ort import BadInputError
from build_samples import noise, parse
from helpers import SAMPLES, branching, cli, reduce, report_in, save


def test_an_integer_divisor_is_not_zero():
    assert reduce(parse("g (int64[8] a, int64[8] b) => (int64[8] y) { y = Div(a, b) }"), tries=1).status == "passes"


def test_a_pass_on_the_users_inputs_says_what_never_ran():
    save(branching("float[4] x, bool flag", "go = Identity(flag)"))
    np.savez("model.npz", x=noise(4), flag=np.array(False))
    done = cli("check", "model.onnx", "--ep", "cpu", "--junit", "junit.xml", "--out", "out")
    said = "Tried your inputs. 2 nodes never ran: the then_branch of If '/net/If_1'."
    assert done.returncode == 0
    assert said in done.stdout
    assert said in ElementTree.parse("junit.xml").find(".//system-out").text
    coverage = report_in("out/" + json.loads(Path("out/summary.json").read_text())["models"][0]["folder"])["coverage"]
    assert coverage["inputs"] == [{"description": "your inputs", "shapes": [{"x": [4], "flag": []}]}]
    assert [(body["body"], body["nodes"]) for body in coverage["never_ran"]] == [("then_branch", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("every_fault", [False, True])
def test_a_real_fault_in_the_other_branch_is_found_and_its_workaround_verified_there(every_fault):
    text = """g (bool use_cache, float[4,6] x) => (float[6] y) { y = If(use_cache) <
        then_branch = t () => (float[6] p) { f = Transpose(x)\n p = MatMul(f, v) },
        else_branch = e () => (float[6] q) { q = Neg(start) }> }"""
    result = reduce(parse(text, v=noise(4), start=noise(6)), all=every_fault)
    (fault,) = result.faults
    assert fault.operators == ["Transpose", "MatMul"]
    assert "another branch (use_cache = True)" in result.summary
    assert fault.workaround["disabled_optimizers"] == ["MatmulTransposeFusion"]


def test_if_no_size_works_there_is_no_bug_report_but_advice():
    text = """g (float[2] other, float[1,N] x) => (float y) {
        n = Size(x)\n k = Mod(n, m)\n j = Sub(k, r)\n i = Mul(j, m)\n y = Gather(other, i) }"""
    model = parse(text, m=np.int64(1009), r=np.int64(777))
    with pytest.raises(BadInputError, match=r"axis 1 \(N\) of 'x'.*--shape x=1,SIZE"):
        reduce(model, tries=1)
    assert not Path("out").exists()
    assert reduce(model, shapes={"x": (1, 777)}, tries=1).status == "passes"


@pytest.mark.slow
def test_a_baseline_says_when_the_reference_fails_on_the_generated_inputs_too():
    flags = ("--ep", "cpu", "--no-diagnose", "--baseline", "known.json", "--update-baseline")
    done = cli("check", SAMPLES / "skip_layer_norm_rank.onnx", *flags)
    said = "on generated inputs that the reference fails on too"
    assert said in done.stdout
    assert said in json.loads(Path("known.json").read_text())["failures"][0]["note"]
