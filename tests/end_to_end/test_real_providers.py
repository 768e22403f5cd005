"""Chains, devices and plugins. The extended tests use the providers' real packages, without their hardware."""

import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.progress import Listener
from bisect_ort.render.snippets import python_code
from bisect_ort.runtime import worker
from bisect_ort.runtime.links import links_of
from bisect_ort.runtime.protocol import Capabilities, RuntimeInfo
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import choose_target
from build_samples import bury, noise, parse
from helpers import SAMPLES, capture, cli, healthy, on_release, reduce, report_in, run_attachment, save

TENSORRT, CUDA, QNN, WEBGPU, OPENVINO, CPU = (
    f"{stem}ExecutionProvider" for stem in ("Tensorrt", "CUDA", "QNN", "WebGpu", "OpenVINO", "CPU")
)
PLUGINS = {QNN: "onnxruntime_qnn", WEBGPU: "onnxruntime_ep_webgpu"}
on_linux_x64 = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs its wheels")


def links_for(**settings):
    info = RuntimeInfo(
        "1.32.0",
        [TENSORRT, CUDA, OPENVINO, CPU, *PLUGINS],
        "3.11",
        plugins=PLUGINS,
        capabilities=Capabilities(settings=True),
    )
    runtimes = SimpleNamespace(target=SimpleNamespace(info=lambda: info, runtime=None))
    return links_of(choose_target(Options(**settings), runtimes, Listener()), PLUGINS)


CATALOG = """import contextlib, enum, types
EpReadyState = enum.Enum("EpReadyState", "Ready NotReady NotPresent")
def EpCatalog():
    def entry(name, state):
        made = types.SimpleNamespace(name=name, ready_state=state, library_path="")
        made.ensure_ready = lambda: setattr(made, "library_path", {library!r})
        return made
    entries = [entry("QNNExecutionProvider", EpReadyState.NotReady), entry("Absent", EpReadyState.NotPresent)]
    return contextlib.nullcontext(types.SimpleNamespace(find_all_providers=lambda: entries))
"""  # the real catalog offers a provider only on its vendor's hardware


@pytest.fixture
def qnn(environment_with):
    return environment_with("onnxruntime", "1.32.0", "onnxruntime-qnn==2.7.0")


def qnn_library(python):
    return next(Path(python).parents[1].glob("lib/*/site-packages/onnxruntime_qnn/libonnxruntime_providers_qnn.so"))


def creates_session_on(python, code):
    script = f"model_path = {str(save(healthy(1)))!r}\n{code}\nprint(session.get_providers())"
    return subprocess.run([python, "-c", script], capture_output=True, text=True, timeout=100)


def test_a_chain_shares_its_gpu_and_each_provider_has_its_own_options():
    options = {"trt_fp16_enable": "1", "cuda:use_tf32": "0", "a:b": "c"}
    links = links_for(ep="trt, cuda,cpu", device_id=1, provider_options=options)
    assert [(link.provider, link.options) for link in links] == [
        (TENSORRT, {"trt_fp16_enable": "1", "a:b": "c", "device_id": "1"}),
        (CUDA, {"use_tf32": "0", "device_id": "1"}),
    ]
    for chain in ("cpu,cuda", "cuda,cuda", "cuda,"):
        with pytest.raises(BadInputError):
            links_for(ep=chain)


def test_a_device_id_means_what_the_provider_means_or_is_refused():
    (webgpu,), (qnn,), (cpu,) = (links_for(ep=name, device_id=1) for name in ("webgpu", "qnn", "cpu"))
    assert (webgpu.device, webgpu.options, cpu.options) == (1, {}, {})
    assert (qnn.device, qnn.device_kind, qnn.options) == (0, "NPU", {"device_id": "1", "backend_type": "htp"})
    assert links_for(ep="qnn", provider_options={"backend_path": "QnnGpu.dll"})[0].device_kind == "GPU"
    with pytest.raises(BadInputError, match=r"takes no --device-id.*device_type=GPU\.1"):
        links_for(ep="openvino", device_id=1)


@pytest.mark.extended
@on_linux_x64
def test_a_node_that_splits_openvinos_partitions_is_moved(environment_with):
    python = environment_with("onnxruntime-openvino", "1.24.1")
    model = bury("Y = LpPool<kernel_shape=[2]>(X)", "1,2,4", "1,2,3", 2)
    reduce(model, ep="openvino", python=python, no_cpu_fallback=True, fix=True)
    moved = report_in()["fix"]["moved"]
    assert [moved[side]["partitions"] for side in ("before", "after")] == [2, 1]
    assert run_attachment(python=python)[0] == 1


def test_a_file_that_is_no_plugin_is_named():
    Path("text.so").write_text("no library")
    with pytest.raises(RuntimeUnusableError, match=r"plugin library text\.so cannot be used"):
        reduce(healthy(), ep=None, ep_library="text.so")


def test_a_provider_of_the_catalog_is_never_downloaded(monkeypatch):
    scope = {}
    exec(CATALOG.format(library="qnn.dll"), scope)
    monkeypatch.setitem(sys.modules, "windowsml", SimpleNamespace(**scope))
    assert worker.library_of("windowsml", QNN) == "qnn.dll"
    with pytest.raises(ValueError, match="has not downloaded Absent"):
        worker.library_of("windowsml", "Absent")


@pytest.mark.extended
@on_linux_x64
def test_the_qnn_plugin_is_found_and_a_failure_of_its_simulator_is_reduced(qnn):
    done = cli("doctor", "--ep", "qnn", "--python", qnn)
    assert done.returncode == 0
    assert "Warning" not in done.stdout + done.stderr
    model = parse("g (float[2,8] X) => (float[2,8] Y) { grown = Exp(X)\n Y = Sigmoid(grown) }")
    assert not reduce(model, ep="qnn", python=qnn, inputs={"X": noise(2, 8)}).failed
    (fault,) = reduce(SAMPLES / "wrong_matvec.onnx", ep="qnn", python=qnn, overwrite=True).faults
    assert fault.operators[-2:] == ["Transpose", "MatMul"]
    assert report_in()["signature"]["marks"] == ["1002"]
    assert run_attachment(python=qnn)[0] == cli("replay", "out/repro.zip", "--python", qnn).returncode == 1
    with pytest.raises(RuntimeUnusableError, match="Could not find device with ID = 3"):
        reduce(model, ep="qnn", python=qnn, device_id=3, overwrite=True)
    for command in (["doctor", "--ep", "qnn"], ["replay", "out/repro.zip"]):
        assert cli(*command, "--python", qnn, "--device-id", 3).returncode == 3
    assert (
        "Failed to parse"
        in cli("doctor", "--ep", "qnn", "--python", qnn, "--provider-option", "backend_type=hpt").stderr
    )
    assert "onnxruntime_qnn" in Path("out/issue.md").read_text().partition("It needs only")[2][:60]
    assert "QNNExecutionProvider runs" in cli("doctor", "--ep-library", qnn_library(qnn)).stdout
    with pytest.raises(RuntimeUnusableError, match="--free-dim"):
        reduce(parse("g (float[N] X) => (float[N] Y) { Y = Exp(X) }"), ep="qnn", python=qnn, overwrite=True)


@pytest.mark.extended
@on_linux_x64
def test_a_plugin_is_reached_by_its_package_its_library_or_the_catalog(qnn, monkeypatch):
    library, target = str(qnn_library(qnn)), Target(QNN)
    assert QNN in creates_session_on(qnn, python_code(target, PLUGINS)).stdout
    assert QNN in creates_session_on(sys.executable, python_code(replace(target, ep_library=library), {})).stdout
    assert not reduce(healthy(1), ep="qnn,azure", ep_library=library).failed
    assert (report_in()["target"]["ep_library"], report_in()["target"]["followers"]) == (
        library,
        ["AzureExecutionProvider"],
    )
    Path("windowsml").mkdir()
    Path("windowsml/__init__.py").write_text(CATALOG.format(library=library))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert not reduce(healthy(1), ep="qnn", overwrite=True).failed
    assert QNN in creates_session_on(sys.executable, python_code(target, report_in()["environment"]["plugins"])).stdout


@pytest.mark.extended
@on_linux_x64
def test_capture_records_a_plugins_library_and_back_end(qnn):
    _, arguments = capture(f"""ort.register_execution_provider_library({QNN!r}, {str(qnn_library(qnn))!r})
options = ort.SessionOptions()
devices = [each for each in ort.get_ep_devices() if each.ep_name == {QNN!r}]
options.add_provider_for_devices(devices, {{"backend_type": "htp"}})
ort.InferenceSession({str(SAMPLES / "wrong_matvec.onnx")!r}, options)""")
    assert arguments[1:] == [
        "--ep",
        "qnn",
        "--provider-option",
        "backend_type=htp",
        "--ep-library",
        str(qnn_library(qnn)),
    ]
    assert cli(*arguments, "--no-diagnose").returncode == 0


@pytest.mark.extended
@on_linux_x64
def test_cuda_says_why_it_fell_back_and_finds_the_libraries_of_pip(environment_with):
    python = environment_with("onnxruntime-gpu", "1.32.0")
    done = cli("doctor", "--ep", "cuda", "--python", python)
    if "libcublasLt.so.13" not in done.stderr:
        pytest.skip("needs a machine without CUDA")
    assert done.returncode == 3
    assert "--ep cpu" in done.stderr
    assert "TensorRT libraries" in cli("doctor", "--ep", "tensorrt,cuda", "--python", python).stderr
    _, arguments = capture(
        f"ort.InferenceSession({str(SAMPLES / 'relu_clip.onnx')!r}, providers=[{CUDA!r}])", python=python
    )
    assert arguments[1:3] == ["--ep", "cpu"]

    folder = next(Path(python).parents[1].glob("lib/*/site-packages")) / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    empty_library = ["gcc", "-shared", "-xc", os.devnull, "-Wl,-soname,libcublasLt.so.13"]
    subprocess.run([*empty_library, "-o", folder / "libcublasLt.so.13"], check=True)
    for done in (
        cli("doctor", "--ep", "cuda", "--python", python),
        creates_session_on(python, python_code(Target(CUDA), {})),
    ):
        assert "libcublas.so.13: cannot open" in done.stderr
        assert "libcublasLt.so.13: cannot open" not in done.stderr


@pytest.mark.extended
@on_linux_x64
def test_capture_in_an_optimum_pipeline(tmp_path):
    """pip and not uv, which would pass over a build of torch for the CPU that the machine offers."""
    subprocess.run([sys.executable, "-m", "venv", "optimum"], check=True)
    python = str(tmp_path / "optimum/bin/python")
    packages = ["torch==2.13.0", "optimum-onnx[onnxruntime]"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True)
    program = """from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer, pipeline
name = "Xenova/all-MiniLM-L6-v2"
model = ORTModelForFeatureExtraction.from_pretrained(name, subfolder="onnx", file_name="model.onnx")
extract = pipeline("feature-extraction", model=model, tokenizer=AutoTokenizer.from_pretrained(name))
extract("A short text.")
extract("word " * 600, tokenize_kwargs={"truncation": False})"""
    done, arguments = capture(program, python=python)
    assert "Run 2 of a session failed" in done.stdout, done.stderr
    assert cli(*arguments, "--out", "out").returncode == 0
    assert [node["op_type"] for node in report_in()["repro"]["nodes"]] == ["Add"]


@pytest.mark.extended
@on_release("1.32.0")
def test_a_newer_release_that_passes_the_repro_comes_first(environment_with):
    old = environment_with("onnxruntime", "1.20.1")
    model = parse("g (float[2,2] x) => (float[2,2] y) { y = Sin(x) }", 22)
    result = reduce(model, python=old)
    assert report_in()["diagnosis"]["passes_on_release"] == "1.32.0"
    assert result.summary.splitlines()[2].startswith("Upgrade")
