"""A survey on real bugs, and what `scan` and a normal run then make of its faults."""

import json
from pathlib import Path

import numpy as np
import pytest

from bisect_ort.commands.survey import job
from bisect_ort.progress import Listener
from bisect_ort.report.known_files import read_catalog
from bisect_ort.settings.options import Options
from build_samples import bury, parse
from helpers import cli, healthy, on_release, reduce, relu_clip_nodes, report_in, run_attachment, save

pytestmark = pytest.mark.slow


def surveyed(*words, ep="cpu"):
    done = cli("survey", "--ep", ep, "--out", "ours", *words)
    return done, json.loads(Path("ours/survey.json").read_bytes()) if done.returncode in (0, 1, 4) else None


def with_relu_clip():
    """FuseReluClip rejects int32."""
    twice = (relu_clip_nodes("X", "half") + relu_clip_nodes("half", "Y")).replace("to=11", "to=6")
    return bury(twice, "4,8", "4,8", 8, low=np.int32(0), high=np.int32(2))


@on_release("1.32.0")
def test_a_fault_in_generated_models_is_then_known_in_any_model():
    done, survey = surveyed("--operator", "Clip", "--models", 40)
    (fault,) = (each for each in survey["faults"] if each["operators"] == ["Relu", "Clip"])
    assert done.returncode == 1
    assert (fault["fix"], survey["unfinished"]) == ("on_the_provider", [])
    assert fault["models"] > 3
    assert survey["sessions"] < survey["models"]
    assert run_attachment(f"ours/{fault['folder']}")[0] == 1

    assert cli("scan", save(healthy()), "--ep", "cpu", "--known-faults", "ours").returncode == 0
    assert cli("scan", save(with_relu_clip()), "--ep", "cpu", "--known-faults", "ours", "--fix").returncode == 1
    assert not reduce(next(Path("bisect-ort-scan").glob("*/fixed/model.onnx"))).failed

    assert reduce("model.onnx", fix=True, known_faults="ours", overwrite=True).fixed
    assert report_in()["known_fault"]["name"] == fault["name"]
    assert reduce("model.onnx", fix=True, known_faults="ours", no_known_faults=True, overwrite=True).fixed
    assert report_in()["known_fault"] is None


@on_release("1.32.0")
def test_a_folder_of_models_is_surveyed_and_resumed():
    for name, model in {"a": with_relu_clip(), "b": with_relu_clip(), "c": healthy()}.items():
        save(model, f"models/{name}.onnx")
    _, survey = surveyed("models")
    assert [each["folder"] for each in survey["faults"]] == ["faults/a"]
    assert Path("ours/others/b/repro.zip").exists()
    assert cli("scan", "models/b.onnx", "--ep", "cpu", "--known-faults", "ours").returncode == 1
    assert "holds earlier results" in surveyed("models")[0].stderr
    assert "--seed changed" in surveyed("models", "--resume", "--seed", 1)[0].stderr
    assert "PATH changed" in surveyed("--resume", "--operator", "Abs")[0].stderr
    assert surveyed("models", "--resume", "--max-time", "0.01")[1]["faults"] == survey["faults"]

    log, known = Path("ours/faults/a/log.txt").read_bytes(), Path("ours/known-faults.json").read_bytes()
    assert surveyed("models", "--resume")[1]["faults"] == survey["faults"]
    assert (Path("ours/faults/a/log.txt").read_bytes(), Path("ours/known-faults.json").read_bytes()) == (log, known)

    Path("ours/faults/a/notes.txt").touch()
    assert "'faults/a/notes.txt', which is no result" in surveyed("models", "--overwrite")[0].stderr


@pytest.mark.parametrize("name", ["missing.onnx", "cut.onnx"])
def test_a_file_that_is_no_model_is_refused_before_any_work(name):
    Path("cut.onnx").write_bytes(save(healthy()).read_bytes()[:-9])
    done, _ = surveyed("model.onnx", name)
    assert (done.returncode, name in done.stderr, Path("ours").exists()) == (2, True, False)


def test_a_fault_in_the_names_teaches_nothing_of_the_operators():
    model = parse("g (float[2] x) => (float[2] y) { a = Abs(x)\n y = Neg(a) }")
    for node in model.graph.node:
        node.name = "twice"
    surveyed(save(model, "models/twice.onnx"))
    assert [each.forms for each in read_catalog(Path("ours")).faults] == [[]]


def test_a_survey_that_a_limit_ends_says_so_and_goes_on():
    words = "--operator", "Abs", "--models", 30
    done, survey = surveyed(*words, "--max-time", "0.01")
    assert (done.returncode, survey["faults"]) == (4, [])
    assert "--resume goes on" in done.stdout
    done, survey = surveyed(*words, "--resume")
    assert (done.returncode, survey["unfinished"]) == (0, [])
    assert survey["models"] + survey["refused"] >= 30


def test_an_operator_that_loses_the_gpu_is_not_run_again(gpu_double):
    state = gpu_double(ops=["Cosh"], does="device-lost-run")
    job.survey(job.Sources(operators=["Cosh", "Sinh"], models=40), Options(ep="dml", out="ours"), Listener())
    survey = json.loads(Path("ours/survey.json").read_bytes())
    assert [each["operators"] for each in survey["faults"]] == [["Cosh"]]
    assert "with Cosh had no turn" in survey["unfinished"][0]
    assert survey["models"] > 25
    assert len((state / "failures").read_text().split()) < 20
    assert not (state / "used_after_loss").exists()
