"""A baseline stores the repro and the place of a fault. That saves a later check its search, and hides nothing."""

import json
from pathlib import Path

import numpy as np
import pytest

import build_samples
from build_samples import noise, parse
from helpers import cli, on_release, run_attachment, save

pytestmark = [on_release("1.32.0"), pytest.mark.slow]
BASELINE = Path("known.json")
CLIPPED = "w{0} = Cast<to=11>({1})  r{0} = Relu(w{0})  c{0} = Clip(r{0}, low, high)  {2} = Cast<to=1>(c{0})"


def with_nodes(*nodes, output="float[4,6] Y"):
    text = f"g (float[4,6] X) => ({output}) {{ h = Tanh(X) {' '.join(nodes)} }}"
    return save(parse(text, low=np.float64(0.25), high=np.float64(1.5), v=noise(4)))


def check(*flags):
    done = cli("check", "model.onnx", "--ep", "cpu", "--out", "out", "--overwrite", "--baseline", BASELINE, *flags)
    return done.returncode, json.loads(Path("out/summary.json").read_bytes())["models"][0]["status"]


def results():
    return Path("out", json.loads(Path("out/summary.json").read_bytes())["models"][0]["folder"])


def report():
    return json.loads(Path(results(), "report.json").read_bytes())


def was_searched():
    return "diagnose" in report()["phases"]


def edit_stored(edit):
    content = json.loads(BASELINE.read_bytes())
    edit(content["failures"][0])
    BASELINE.write_text(json.dumps(content))


@pytest.mark.parametrize("sample", ["relu_clip", "wrong_matvec", "lost_edge"])
def test_a_known_failure_is_confirmed_without_a_search_and_keeps_its_repro_and_cause(sample):
    save(getattr(build_samples, sample)(5))
    assert check("--update-baseline") == (0, "known")
    first, written = report(), BASELINE.read_bytes()
    assert check() == (0, "known")
    assert not was_searched()
    assert report()["trials"] <= first["trials"] - 25
    assert (report()["repro"]["nodes"], report()["places"]) == (first["repro"]["nodes"], first["places"])
    assert report()["diagnosis"]["trigger"] == first["diagnosis"]["trigger"]
    assert any("The cause is the one that was found then" in note for note in report()["notes"])
    assert run_attachment(results())[0] == 1
    assert check("--update-baseline") == (0, "known")
    assert BASELINE.read_bytes() == written


def test_a_further_place_and_a_new_fault_behind_the_stored_one_still_fail():
    with_nodes(CLIPPED.format(1, "h", "Y"))
    check("--update-baseline")
    with_nodes(CLIPPED.format(1, "h", "a"), CLIPPED.format(2, "a", "Y"))
    assert check() == (1, "failed")
    with_nodes(CLIPPED.format(1, "h", "a"), "t = Transpose(a)  Y = MatMul(t, v)", output="float[6] Y")
    assert check() == (1, "failed")


def test_a_fault_whose_nodes_were_renamed_is_searched_for_and_is_still_known():
    with_nodes(CLIPPED.format(1, "h", "Y"))
    check("--update-baseline")
    with_nodes(CLIPPED.format(7, "h", "Y"))
    assert (check(), was_searched()) == ((0, "known"), True)


def test_other_settings_are_not_taken_on_trust():
    with_nodes(CLIPPED.format(1, "h", "Y"))
    check("--update-baseline")
    assert (check("--disable-optimizer", "GeluFusion"), was_searched()) == ((0, "known"), True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda entry: entry.pop("stored"),
        lambda entry: entry["stored"]["repro"].update({"model.onnx": "not Base64"}),
        lambda entry: entry["stored"]["repro"].update({"model.onnx": "AAAA"}),
        lambda entry: entry["stored"]["repro"].update({"../../../outside": "AAAA"}),
        lambda entry: entry["stored"]["place"].update(nodes=["gone"]),
    ],
)
def test_an_entry_that_is_older_or_damaged_only_costs_time(edit):
    with_nodes(CLIPPED.format(1, "h", "Y"))
    check("--update-baseline")
    edit_stored(edit)
    assert check() == (0, "known")
    assert not list(Path().rglob("outside"))


def test_the_baseline_gets_no_value_of_the_users_and_with_anonymize_no_name():
    save(build_samples.division_crash(2))
    np.savez("model.npz", **build_samples.CRASH_INPUTS)
    check("--update-baseline")
    stored = json.loads(BASELINE.read_bytes())["failures"][0]["stored"]
    assert report()["repro"]["real_values"]
    assert (stored["repro"], check(), was_searched()) == ({}, (0, "known"), False)
    check("--update-baseline", "--anonymize")
    assert json.loads(BASELINE.read_bytes())["failures"][0]["stored"] is None


def test_with_anonymize_no_stored_name_reaches_the_issue():
    save(parse("g (float[4,6] X) => (float[6] Y) { t = Transpose(X)  Y = MatMul(t, secret) }", secret=noise(4)))
    check("--update-baseline")
    assert "secret" in BASELINE.read_text()
    assert check("--anonymize") == (0, "known")
    assert "secret" not in Path(results(), "issue.md").read_text(encoding="utf-8")


def test_a_stored_cause_is_not_repeated_for_other_values():
    save(build_samples.division_crash(2))
    np.savez("model.npz", **build_samples.CRASH_INPUTS)
    check("--update-baseline")
    edit_stored(lambda entry: entry["stored"].update(digest="that of other values"))
    assert (check(), was_searched()) == ((0, "known"), True)


def test_a_fault_in_a_branch_is_not_stored_since_the_other_may_have_one_too():
    branches = """then_branch = a () => (float[6] p) { t = Transpose(h)  p = MatMul(t, v) },
        else_branch = b () => (float[6] q) { q = ReduceSum<keepdims=0>(h, first) }"""
    text = f"g (float[4,6] X, bool go) => (float[6] Y) {{ h = Tanh(X)  Y = If<{branches}>(go) }}"
    save(parse(text, v=noise(4), first=np.zeros(1, np.int64)))
    assert check("--update-baseline") == (0, "known")
    assert [entry["stored"] for entry in json.loads(BASELINE.read_bytes())["failures"]] == [None]
