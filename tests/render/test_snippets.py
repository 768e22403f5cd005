"""The printed workaround, as someone would paste it. `.ci/run` installs the tools for the other languages."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.render.snippets import snippets_for
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from helpers import ROOT, SAMPLES, reduce

CPP, NODE, OLD_NODE = (Path(sys.prefix, name) for name in ("cpp", "node", "old-node"))
RELU_CLIP = str(SAMPLES / "relu_clip.onnx")
ODD = 'a"b\\c??/\n*/ é😀\x01'
FAILING = Target(CPU, session_config={"own": ODD}, disabled_optimizers=["ConstantSharing"])
CURED = Workaround(["FuseReluClip"]).applied_to(FAILING)
QNN_PLUGIN = {"QNNExecutionProvider": "onnxruntime_qnn"}
SECOND_GPU = Target("DmlExecutionProvider", {"device_id": "1"})
TARGETS = [
    CURED,
    Target("DmlExecutionProvider", {"disable_metacommands": "true"}, free_dimensions={ODD: 2}, custom_ops=[ODD]),
    Target("TensorrtExecutionProvider", {"device_id": "1", "cuda:a": ODD}, followers=["CUDAExecutionProvider"]),
    Target("CUDAExecutionProvider", optimization_level="disable"),
    Target("QNNExecutionProvider", followers=["OpenVINOExecutionProvider"]),
    Target("OwnExecutionProvider", {"device_id": "1"}, ep_library="own.dll"),
    Target("DmlExecutionProvider", has_lock=True),
]


def snippet_in(language, target, release="1.32.0"):
    environment = Environment(release, [], "", "", "", "", [], None, QNN_PLUGIN)
    return next(snippet for snippet in snippets_for(target, environment) if snippet.language == language)


def code_in(language, target, release="1.32.0"):
    return snippet_in(language, target, release).code


def run(*command, **keywords):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200, **keywords)


def test_the_python_form_keeps_the_users_settings_and_the_page_says_what_was_run():
    reduce(RELU_CLIP, session_config={"own": ODD}, optimization_level="basic", free_dimensions={ODD: 3})
    scope = {"model_path": RELU_CLIP}
    exec(re.search("```python\n(.*?)```", Path("out/issue.md").read_text("utf-8"), re.S)[1], scope)
    options = scope["session"].get_session_options()
    assert (options.get_session_config_entry("own"), int(options.graph_optimization_level)) == (ODD, 1)
    page = Path("out/report.html").read_text("utf-8")
    assert "Python (these settings were run" in page
    assert "C++ (not run" in page
    assert "C# (not run" in page
    assert "No JavaScript: onnxruntime-node has no way to set a free-dimension override" in page


def test_each_form_adds_every_provider_with_its_own_options():
    chain = TARGETS[2]
    assert "('CUDAExecutionProvider', {'a': " in code_in("Python", chain)
    assert "preload_dlls" in code_in("Python", chain)
    assert re.search("_TensorRT_V2.*_CUDA_V2", code_in("C++", chain), re.S)
    assert re.search('"1".*_Tensorrt.*"1".*_CUDA', code_in("C#", chain), re.S)
    assert code_in("JavaScript", chain) is None
    pinned = Target("WebGpuExecutionProvider", {"forceCpuNodeNames": "a\nb"})
    assert '[{"name": "webgpu", "forceCpuNodeNames": ["a", "b"]}]' in code_in("JavaScript", pinned)
    for target in TARGETS:
        compile(code_in("Python", target), "workaround", "exec")


def session_in_node(installation, target):
    calling = f"createSession({json.dumps(RELU_CLIP)}).then(session => console.log(session.inputNames[0]))"
    return run("node", "-e", f"{code_in('JavaScript', target)}\n{calling}", cwd=installation)


@pytest.mark.extended
@pytest.mark.skipif(not (NODE.exists() and shutil.which("node")), reason="needs onnxruntime-node")
def test_the_javascript_form_cures_the_model():
    create = partial(session_in_node, NODE)
    assert "Unexpected data type for Clip" in create(FAILING).stderr
    assert create(CURED).stdout == "input\n"


@pytest.mark.extended
@pytest.mark.skipif(not (OLD_NODE.exists() and shutil.which("node")), reason="needs onnxruntime-node 1.20")
def test_the_javascript_form_stops_a_release_that_would_ignore_its_settings():
    create = partial(session_in_node, OLD_NODE)
    assert "Error: These settings need onnxruntime-node 1.21 or later" in create(CURED).stderr
    assert create(Target(CPU, optimization_level="disable")).stdout == "input\n"


@pytest.mark.parametrize(
    ("language", "target", "remark"),
    [
        ("JavaScript", Target(CPU, optimization_level="basic"), "not run"),
        ("JavaScript", CURED, "not run; needs 1.21 or later"),
        ("JavaScript", Target(CPU, optimization_level="layout"), "not run; needs 1.23 or later"),
        ("JavaScript", Target("QNNExecutionProvider"), "not run; needs 1.22 or later"),
        ("JavaScript", Target("WebGpuExecutionProvider", {"forceCpuNodeNames": "a"}), "not run; needs 1.24 or later"),
        ("C#", TARGETS[1], "not run; needs 1.21 or later"),
        ("C++", TARGETS[1], "not run"),
        ("C++", CURED, "not run; needs 1.18 or later"),
        ("C++", Target("MIGraphXExecutionProvider"), "not run; needs 1.23 or later"),
    ],
)
def test_a_form_names_the_first_release_that_takes_it(language, target, remark):
    assert snippet_in(language, target).remark == remark


def test_the_csharp_form_adds_directml_as_the_tested_release_can():
    assert "AppendExecutionProvider_DML(1);" in code_in("C#", SECOND_GPU, "1.20.1")
    assert 'AppendExecutionProvider("DML"' in code_in("C#", SECOND_GPU, "1.21.1")


@pytest.mark.extended
@pytest.mark.skipif(not (CPP.exists() and shutil.which("g++")), reason="needs onnxruntime-cpp and g++")
def test_the_cpp_forms_compile_and_one_cures_the_model():
    forms = [code_in("C++", target) for target in [FAILING, *TARGETS]]
    source = "\n".join(code.replace("CreateSession", f"Create{number}") for number, code in enumerate(forms))
    main = """#include <iostream>
    int main(int, char** words) {
      Ort::Env env;
      if (words[2]) Create0(env, words[1]);
      std::cout << Create1(env, words[1]).GetInputCount();
    }
    auto Use(Ort::Session& session, const char* const* names, const Ort::Value* values) {
      return RunInTurn(session, Ort::RunOptions(), names, values, 1, names, 1);
    }"""
    Path("main.cpp").write_text(f"{source}\n{main}")
    headers = next(CPP.rglob("onnxruntime_cxx_api.h")).parent
    linking = [f"-L{CPP}/lib", f"-Wl,-rpath,{CPP}/lib", "-lonnxruntime"]
    built = run("g++", "-std=c++17", "-Wall", "-Werror", f"-I{headers}", "main.cpp", "-o", "main", *linking)
    assert built.returncode == 0, built.stderr
    assert run("./main", RELU_CLIP).stdout == "1"
    result = reduce(RELU_CLIP, test=["./main", "{model}", "uncured"], diagnose=False)  # it catches no exception
    assert (result.faults[0].kind, result.faults[0].operators) == ("error", ["Relu", "Clip"])


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("mcs"), reason="needs Mono's C# compiler")
def test_the_csharp_forms_compile_against_a_stand_in_for_the_api():
    for number, code in enumerate([code_in("C#", SECOND_GPU, "1.20.1"), *(code_in("C#", each) for each in TARGETS)]):
        Path(f"{number}.cs").write_text(code.replace("class Workaround", f"class Form{number}"))
    built = run(
        "mcs",
        "-target:library",
        "-out:forms.dll",
        (ROOT / "tests" / "doubles") / "OnnxRuntime.cs",
        *Path().glob("*.cs"),
    )
    assert built.returncode == 0, built.stdout + built.stderr
