"""What the tool hands to other programs and forms is what those take."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from bisect_ort import BadInputError
from bisect_ort.commands.environments import Releases
from bisect_ort.progress import Listener
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.pool import RuntimeInfo
from bisect_ort.runtime.providers import CPU, PROVIDERS, provider_named
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import choose_target
from helpers import cli, healthy, posix_only, save
from in_memory import MemoryRunner, chain, error, run_in_memory

OPENVINO = "OpenVINOExecutionProvider"


def openvino_target(plugins, **settings):
    info = RuntimeInfo("1.32.0", [OPENVINO, CPU], "3.11", plugins=plugins)
    runtimes = SimpleNamespace(target=SimpleNamespace(info=lambda: info))
    return choose_target(Options(ep="openvino", **settings), runtimes, Listener())


def test_openvino_may_be_on_a_gpu_as_a_plugin_whatever_its_options_say():
    assert openvino_target({OPENVINO: "windowsml"}).uses_gpu
    assert not openvino_target({}).uses_gpu


@pytest.mark.parametrize(("key", "advice"), [("device_type", "--device-id"), ("precision", "load_config")])
def test_an_option_that_the_openvino_plugin_refuses_or_ignores_is_named_with_its_replacement(key, advice):
    with pytest.raises(BadInputError, match=f"does not take {key}.*{advice}"):
        openvino_target({OPENVINO: "windowsml"}, provider_options={key: "GPU"})


def test_openvinos_auto_is_a_provider_of_its_own_that_compiles_graphs_too():
    auto = provider_named(f"{OPENVINO}.AUTO")
    assert (auto.full_name, auto.compiles_graphs) == (f"{OPENVINO}.AUTO", True)
    assert auto.name != provider_named(OPENVINO).name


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


def test_a_pinned_node_is_looked_for_by_its_whole_name():
    logged = LogFacts(nodes={CPU: ["Conv (Conv_10)", "Relu (a (b))"]})
    assert logged.names_on_cpu == {"Conv_10", "a (b)"}


def test_a_junit_case_has_only_children_that_jenkins_takes():
    cli("check", save(healthy(1)), "--ep", "cpu", "--junit", "junit.xml", "--out", "out")
    assert [child.tag for child in ElementTree.parse("junit.xml").find(".//testcase")] == ["system-out"]


def test_the_issue_names_a_provider_only_as_the_form_does():
    in_the_form = {
        "Default CPU",
        "CoreML",
        "CUDA",
        "DirectML",
        "oneDNN",
        "OpenVINO",
        "TensorRT",
        "MIGraphX",
        "Vitis AI",
    }
    assert {provider.in_issue_form for provider in PROVIDERS} == {*in_the_form, None}
    run_in_memory(chain("Neg", "Cosh"), MemoryRunner(lambda case, trial: error() if "Cosh" in case.operators else None))
    fields = dict(re.findall(r"### (Execution.*)\n\n(.*)", Path("out/issue.md").read_text(encoding="utf-8")))
    assert fields == {"Execution Provider": "Other / Unknown", "Execution Provider Library Version": "Imaginary"}


@posix_only
def test_the_action_starts_a_python_that_needs_to_be_told_where_its_library_is(tmp_path):
    """This stands in for an interpreter of setup-python, and for the environment that it makes."""
    python = tmp_path / "cache" / "bin" / "python"
    python.parent.mkdir(parents=True)
    (tmp_path / "cache" / "lib").mkdir()
    (tmp_path / "cache" / "lib" / "libpython3.11.so.1.0").touch()
    python.write_text(f"""#!/bin/sh
        case ":$LD_LIBRARY_PATH:" in *:{tmp_path}/cache/lib:*) ;; *) exit 127;; esac
        if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; else echo "$2"; fi\n""")
    python.chmod(0o755)
    variables = {"BASE_PYTHON": python, "RUNNER_TEMP": tmp_path, "GITHUB_ACTION_PATH": ".", "EP": "", "ARGUMENTS": ""}
    environment = os.environ | {name: str(value) for name, value in variables.items()} | {"PATHS": "models"}
    script = Path(__file__).parents[1] / "scripts" / "action.sh"
    done = subprocess.run(["bash", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["pip", "bisect_ort"])
