import platform
import sys
from pathlib import Path

import onnx
import pytest

from bisect_ort import BadInputError
from build_samples import noise, parse, relu_clip
from helpers import capture, cli, healthy, on_release, reduce, report_in, run_attachment, save


def names_beside(model):
    return sorted(path.name for path in model.parent.iterdir())


def context_model(file):
    text = 'g (float[2] X) => (float[2] Y) {{ Y = com.microsoft.EPContext<embed_mode=0, ep_cache_context="{}">(X) }}'
    model = parse(text.format(file))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@on_release("1.32.0")
def test_neither_a_trial_nor_the_repro_writes_where_the_application_would():
    model = save(relu_clip(1), "app/model.onnx")
    config = {"session.optimized_model_filepath": str(model.with_name("optimized.onnx"))}
    assert reduce(model, session_config=config).faults[0].operators == ["Relu", "Clip"]
    assert run_attachment()[0] == 1
    assert names_beside(model) == ["model.onnx"]


def test_an_address_of_another_process_is_left_out():
    flags = ["--provider-option", "user_compute_stream=140", "--session-config", "ep.webgpu.webgpuDevice=141"]
    done = cli(save(healthy(1)), "--ep", "cpu", "--out", "out", *flags)
    assert "user_compute_stream is left out" in done.stderr
    assert (report_in()["target"]["provider_options"], report_in()["target"]["session_config"]) == ({}, {})


def test_capture_prints_no_address():
    program = f"""options = ort.SessionOptions()
options.add_session_config_entry("ep.cudaexecutionprovider.user_compute_stream", "140")
options.add_session_config_entry("session.disable_prepacking", "1")
ort.InferenceSession({str(save(relu_clip(1)))!r}, options, providers=CPU)"""
    _, arguments = capture(program)
    assert [word for word in arguments if "=" in word] == ["session.disable_prepacking=1"]


@pytest.mark.slow
def test_the_file_of_a_compiled_context_goes_with_its_repro():
    model = save(context_model("ours.bin"), "app/model.onnx")
    model.with_name("ours.bin").write_bytes(b"compiled")
    reduce(model, diagnose=False)
    (name,) = (each.s for each in onnx.load("out/repro/model.onnx").graph.node[0].attribute if each.s)
    assert Path("out/repro", name.decode()).read_bytes() == b"compiled"
    assert cli("replay", "out/repro.zip").returncode == 1
    assert reduce(model, overwrite=True, diagnose=False).failed


@pytest.mark.parametrize(
    ("file", "settings", "reason"),
    [
        ("gone.bin", {}, "'gone.bin' is missing"),
        ("../secret.bin", {}, "outside the model's folder"),
        ("ours.bin", {"anonymize": True}, "compiled context"),
    ],
)
def test_a_compiled_context_is_refused_with_the_reason(file, settings, reason):
    model = save(context_model(file), "app/model.onnx")
    for path in ("app/ours.bin", "secret.bin"):
        Path(path).write_bytes(b"compiled")
    with pytest.raises(BadInputError, match=reason):
        reduce(model, **settings)


@pytest.mark.extended
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs its wheels")
def test_a_healthy_model_passes_on_a_provider_that_saves_its_work(environment_with):
    text = "g (float[2,8] X) => (float[2,8] Y) { mixed = MatMul(X, W)\n Y = Tanh(mixed) }"
    model, python = (
        save(parse(text, W=noise(8, 8)), "app/model.onnx"),
        environment_with("onnxruntime-openvino", "1.24.1"),
    )
    for settings in (
        {"session_config": {"ep.context_enable": "1"}},
        {"provider_options": {"cache_dir": str(model.with_name("cache"))}},
    ):
        assert reduce(model, ep="openvino", python=python, **settings).status == "passes"
    assert names_beside(model) == ["model.onnx"]
