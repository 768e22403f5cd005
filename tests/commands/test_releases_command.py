import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from bisect_ort.commands import releases
from bisect_ort.commands.environments import Releases
from bisect_ort.commands.releases import bisect_releases
from bisect_ort.commands.replay import Replayed
from bisect_ort.failure.failure import Failure
from bisect_ort.progress import Listener
from bisect_ort.runtime.providers import provider_named
from bisect_ort.settings.options import Options


@pytest.mark.parametrize(
    ("version", "wanted"), [("1.21.0", "onnxruntime-gpu[cuda,cudnn]==1.21.0"), ("1.20.1", "onnxruntime-gpu==1.20.1")]
)
def test_releases_of_the_gpu_package_come_with_cuda_where_they_can(monkeypatch, version, wanted):
    def run(self, *arguments, given=""):
        asked.extend(arguments)
        if arguments[0] == "venv":
            Path(arguments[-1]).mkdir()
        return SimpleNamespace(returncode=0)

    asked = []
    monkeypatch.setattr(Releases, "_run", run)
    monkeypatch.setattr("bisect_ort.commands.environments.find_python", str)
    Releases("onnxruntime-gpu", [], sys.executable, provider_named("cuda")).python_of(version)
    assert wanted in asked


def test_releases_go_on_from_directml_into_windows_ml(monkeypatch):
    listed = {
        "onnxruntime-directml": ["1.23.0", "1.24.4"],
        "onnxruntime-windowsml": ["1.24.4.7", "1.28.3.8", "1.30.0.9"],
    }

    def releases_of(package, companions, python, provider=None):
        return SimpleNamespace(package=package, versions=lambda: listed[package], python_of=lambda version: version)

    def replay(stored, options, listener):
        return (
            Replayed("fixed", "")
            if options.runtime == "1.30.0.9"
            else Replayed("same", "", Failure("error", "run", ""))
        )

    monkeypatch.setattr(releases, "Releases", releases_of)
    monkeypatch.setattr(releases, "replay", replay)
    stored = SimpleNamespace(manifest=SimpleNamespace(onnxruntime="1.24.4", runtime="python"))
    code, findings = releases.search_releases(stored, Options(ep="dml"), None, Listener())
    assert code == 0
    assert "this way is Windows ML 1.28.3.\nIt is fixed in Windows ML 1.30.0.\nThat is a cure" in findings
    assert releases.search_releases(stored, Options(ep="dml"), "onnxruntime-directml", Listener())[0] == 1


@pytest.mark.parametrize(
    ("history", "start", "end"),
    [
        ("ppffffpppp", "It starts in 1.2; 1.1 passes.", "It is fixed in 1.6."),
        (
            "nnnfffffff",
            "It fails already in 1.3; 1.2 is not applicable.",
            "It is not fixed: the newest release, 1.9, still fails.",
        ),
        ("fffffddppp", "It fails already in 1.0, the oldest release that can be tried.", "It is fixed in 1.7."),
        (
            "ppppfddddd",
            "It starts in 1.4; 1.3 passes.",
            "No fix was found. The newest release, 1.9: fails differently.",
        ),
    ],
)
def test_releases_are_bisected(history, start, end):
    words = {"p": "passes", "f": "fails", "d": "fails differently", "n": "not applicable"}
    behaviours = {f"1.{minor}": words[letter] for minor, letter in enumerate(history)}
    findings = bisect_releases(list(behaviours), "1.4", behaviours.__getitem__)
    assert (findings[0], findings[-1]) == (start, end)
