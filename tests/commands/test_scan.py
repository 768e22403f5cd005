import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

from bisect_ort.commands.scan.job import scan
from bisect_ort.errors import BadInputError
from bisect_ort.known.records import Form, KnownNode
from bisect_ort.progress import Listener
from bisect_ort.settings.pyproject import SettingsFile
from build_samples import noise, parse
from cataloguing import form, known, survey_folder
from helpers import SAMPLES, cli, healthy, save

VECTOR = known(
    "vector", form("MatMul", "input 1 rank <= 1", cures=["vector_as_matrix"]), report="https://example.com/7"
)
ROUND = known("round", form("Round"), passes_on=["1.30.0"], only_on_a_software_gpu=True)
PRODUCTS = """g (float[N,3] X) => (float[N] Y) { square = MatMul(X, W)\n first = MatMul(square, V)
    second = MatMul(X, V)\n Y = %s(first, second) }"""


def with_vectors(last="Add"):
    return parse(PRODUCTS % last, W=noise(3, 3), V=noise(3))


def scanned(*models, faults=(VECTOR, ROUND), fallbacks=(), junit=None, **flags):
    paths = [save(model, f"m{number}.onnx").relative_to(Path.cwd()) for number, model in enumerate(models)]
    flags = {"ep": "cuda", "known_faults": [survey_folder(*faults, fallbacks=fallbacks)]} | flags
    code, text = scan(paths, SettingsFile(), flags, junit, Listener())
    return code, " ".join(text.split())


def test_it_names_every_place_and_never_says_that_a_model_works():
    code, text = scanned(with_vectors(), healthy())
    assert code == 1
    assert re.findall("MatMul_(.)", text) == ["1", "2"]
    assert "already reported: https://example.com/7" in text
    assert "m1.onnx: no known fault." in text
    assert "Nothing was run on CUDA" in text
    assert not re.search("pass|works", text)
    assert not Path("bisect-ort-scan").exists()


def test_it_says_where_a_fault_was_seen_and_which_release_fixes_it():
    _, text = scanned(parse("g (float[2] X) => (float[2] Y) { Y = Round(X) }"))
    assert "seen on ONNX Runtime 1.20.1, only on a software GPU. It is fixed in 1.30.0." in text


@pytest.mark.parametrize(
    ("nodes", "code"),
    [
        ("a = Abs(X)\n Y = Neg(a)", 1),
        ("a = Abs(X)\n b = Neg(a)\n Y = Add(a, b)", 0),
        ("Y = Abs(X)\n b = Neg(Y)", 0),
        (
            """Y = If(C) <then_branch = t () => (float[2] p) { a = Abs(X)\n p = Neg(a) },
                else_branch = e () => (float[2] q) { q = Sin(X) }>""",
            0,
        ),
    ],
)
def test_a_fault_of_two_nodes_is_sure_only_where_they_can_be_fused(nodes, code):
    fused = known("fused", Form([KnownNode("Abs", outputs=["v"]), KnownNode("Neg", inputs=["v"])], 9))
    result, text = scanned(parse(f"g (float[2] X, bool C) => (float[2] Y) {{ {nodes} }}"), faults=[fused])
    assert (result, "Neg can fail" in text) == (code, not code)


@pytest.mark.parametrize(("when", "code"), [((), 0), (["input 0 type = float32|float64"], 1)])
def test_a_fault_is_sure_in_float64_only_if_it_was_seen_there(when, code):
    model = parse("g (double[2] X) => (double[2] Y) { Y = Round(X) }")
    result, text = scanned(model, faults=[known("round", form("Round", *when))])
    assert (result, "Round can fail" in text) == (code, not code)


@pytest.mark.parametrize(("passed", "code", "is_untested"), [(1, 1, False), (2, 0, True), (9, 0, False)])
def test_a_form_that_some_models_have_passed_is_untested_at_most(passed, code, is_untested):
    model = parse("g (float[2] X) => (float[2] Y) { Y = Round(X) }")
    result, text = scanned(model, faults=[known("round", Form([KnownNode("Round")], 9, passed))])
    assert (result, "Round can fail" in text) == (code, is_untested)


def test_inputs_that_are_missing_are_bad_input():
    code, text = scanned(with_vectors(), fix=True, inputs="missing.npz")
    assert (code, "missing.npz" in text) == (2, True)


def test_onnxs_own_domain_may_be_spelt_out():
    model = with_vectors()
    for each in (*model.graph.node, *model.opset_import):
        each.domain = "ai.onnx"
    assert scanned(model)[0] == 1


def test_a_report_replaces_only_an_earlier_report():
    before = save(healthy(), "other.onnx").read_bytes()
    with pytest.raises(BadInputError, match="is no JUnit report"):
        scanned(with_vectors(), junit=Path("other.onnx"))
    assert Path("other.onnx").read_bytes() == before
    assert [scanned(with_vectors(), junit=Path("junit.xml"))[0] for _ in range(2)] == [1, 1]


def test_a_model_that_no_session_loads_is_not_called_fixed():
    model = with_vectors()
    model.graph.node[0].name = model.graph.node[-1].name = "twice"
    code, text = scanned(model, fix=True)
    assert (code, "cannot load the changed model" in text) == (5, True)


def test_a_fault_that_depends_on_the_inputs_is_no_failure():
    code, text = scanned(with_vectors(), faults=[known("large", form("Add", "input 0 elements >= 999"))])
    assert code == 0
    assert "Add can fail, depending on sizes, values or fusions that only a run shows" in text


@pytest.mark.parametrize("refuses", [False, True])
def test_a_fallback_fails_only_if_asked_and_hides_the_faults_of_its_nodes(refuses):
    code, text = scanned(with_vectors(), fallbacks=[form("MatMul")], no_cpu_fallback=refuses)
    assert code == refuses
    assert "On the CPU 3 MatMul nodes" in text
    assert "example.com" not in text


def test_a_bad_file_is_an_error_and_the_others_are_scanned(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    code, text = scanned(with_vectors(), onnx.ModelProto(ir_version=8), healthy(), junit=Path("j.xml"), out="out")
    cases = ElementTree.parse("j.xml").iter("testcase")
    assert code == 2
    assert "has no graph" in text
    assert [[child.tag for child in case] for case in cases] == [["failure", "system-out"], ["error"], ["system-out"]]
    statuses = [each["status"] for each in json.loads(Path("out/summary.json").read_bytes())["models"]]
    assert statuses == ["failed", "error", "no known fault"]
    assert "| no known fault | m2.onnx |" in Path("step.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"ep": None}, "Say which provider"),
        ({"ep": "qnn"}, "Nothing is known of 'qnn'"),
        ({"known_faults": ["x"]}, "x does not"),
    ],
)
def test_it_refuses_to_scan_for_nothing(flags, complaint):
    with pytest.raises(BadInputError, match=complaint):
        scanned(healthy(), **flags)


def test_a_fix_computes_the_same_and_has_no_known_fault():
    code, text = scanned(with_vectors(), fix=True, out="out")
    fixed = onnx.load("out/m0/fixed/model.onnx")
    sessions = (
        onnxruntime.InferenceSession(each, providers=["CPUExecutionProvider"])
        for each in ("m0.onnx", "out/m0/fixed/model.onnx")
    )
    np.testing.assert_allclose(*(each.run(None, {"X": noise(1, 3)})[0] for each in sessions), rtol=1e-5)
    assert code == 1
    assert "vector_as_matrix at 2 MatMul nodes. That was proved on the CPU provider. It was not run on CUDA." in text
    assert scanned(fixed)[0] == 0
    with pytest.raises(BadInputError, match="holds earlier results"):
        scanned(with_vectors(), fix=True, out="out")


def test_a_model_that_keeps_a_known_fault_is_only_partly_fixed():
    code, text = scanned(with_vectors("Sub"), faults=[VECTOR, known("sub", form("Sub"))], fix=True, out="out")
    assert code == 5
    assert "The known fault sub is left. No rewrite is known to cure it." in text
    assert sorted(path.name for path in Path("out/m0").glob("*/*")) == ["model.onnx", "still-fails.txt"]
    assert not Path("out/m0/fixed").exists()


def test_each_target_is_scanned_for_its_own_faults():
    save(with_vectors())
    folders = survey_folder(VECTOR), survey_folder(ROUND, provider="qnn", folder="theirs")
    flags = {"targets": ["cuda", "qnn"], "known_faults": folders}
    code, text = scan([Path("model.onnx")], SettingsFile(), flags, None, Listener())
    assert code == 1
    assert "model.onnx on cuda: known to fail." in text
    assert "model.onnx on qnn: no known fault." in text


def test_the_command_knows_a_fault_of_directml_without_directml():
    done = cli("scan", SAMPLES / "dml_conv_transpose.onnx", "--ep", "dml")
    assert done.returncode == 1
    assert "ConvTranspose '/net/ConvTranspose_42'" in done.stdout
