import json
import re
import tomllib
from pathlib import Path

import pytest

from bisect_ort.errors import BadInputError
from bisect_ort.known.cures import rewrites_of
from bisect_ort.report.known_files import SHIPPED, as_text, catalogs_for, read_catalog
from bisect_ort.settings.options import Options
from cataloguing import form, known, survey_folder
from helpers import ROOT

FILES = sorted(SHIPPED.glob("*.json"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)


def test_four_providers_have_known_faults():
    assert [path.stem for path in FILES] == ["dml", "openvino", "webgpu-web", "webgpu"]


@every_file
def test_a_file_is_as_the_script_writes_it_and_its_cures_exist(path):
    catalog = read_catalog(path)
    cures = [cure for fault in catalog.faults for each in fault.forms for cure in each.cures]
    assert as_text(catalog) == path.read_text("utf-8")
    assert cures
    assert [cure.rewrite for cure in cures if not rewrites_of(cure)] == []
    assert all(fault.fails_on and fault.repro for fault in catalog.faults)


@every_file
def test_every_note_is_of_a_known_fault(path):
    notes = tomllib.loads((ROOT / "scripts/known_fault_notes.toml").read_text("utf-8")).get(path.stem, [])
    shipped = {(fault.report, fault.export_advice) for fault in read_catalog(path).faults}
    assert {(note.get("report"), note.get("export_advice")) for note in notes} <= shipped


def test_the_web_bundle_has_faults_of_its_own():
    def has_web_kernels(runtime):
        return [each.has_web_kernels for each in catalogs_for("webgpu", Options(runtime=runtime))]

    assert has_web_kernels("onnxruntime-web") == has_web_kernels("dist/ort.all.min.mjs") == [True]
    assert has_web_kernels(None) == has_web_kernels("dist/ort.webgpu.min.mjs") == [False]


def test_a_teams_survey_comes_first_and_only_for_its_provider():
    options = Options(known_faults=[survey_folder(known("ours", form("Abs")), provider="DirectML")])
    assert catalogs_for("DmlExecutionProvider", options)[0].faults[0].name == "ours"
    assert catalogs_for("cpu", options) == catalogs_for("dml", Options(no_known_faults=True)) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ("highest rank >= 5", "colour = red", "knows no trait 'colour'"),
        ("highest rank >= 5", "highest rank > five", "is no condition"),
        ('"failed": 9', '"failed": "nine"', "is damaged"),
        ("https://example.com/1", "javascript:alert(1)", "is damaged"),
        ('"when"', '"When"', "unknown field `When`"),
        ('"Abs"', '"abs"', "is damaged"),
        ('"1.20.1"', '"latest"', "is damaged"),
        ('"faults"', "faults", "not valid JSON"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(old, new, complaint):
    fault = known("ours", form("Abs", "highest rank >= 5"), report="https://example.com/1")
    path = Path(survey_folder(fault), "known-faults.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BadInputError, match=re.escape(complaint)):
        read_catalog(path.parent)


def test_a_file_keeps_texts_that_look_like_its_own_syntax():
    fault = known("ours", form("Abs"), repro=['[\n "a", {', "x: float32[2] }", "\u4e2d\\"])
    path = Path(survey_folder(fault), "known-faults.json")
    assert read_catalog(path).faults == [fault]
    path.write_text(json.dumps(json.loads(path.read_text())), "utf-16")  # as PowerShell would save it
    assert read_catalog(path).faults == [fault]
