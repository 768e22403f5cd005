"""Public models, and other releases of ONNX Runtime."""

import pytest

from build_samples import bury, noise
from helpers import cli, reduce, report_in, run_attachment

pytestmark = pytest.mark.extended


def download(repository, file):
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except Exception as error:
        pytest.skip(f"cannot download {repository}: {error}")


@pytest.fixture
def release(environment_with):
    return lambda version: environment_with("onnxruntime", version)


@pytest.mark.parametrize(
    ("repository", "file", "shapes", "status"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", {}, {"passes"}),
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", {}, {"passes", "drift"}),
        (
            "Xenova/whisper-tiny",
            "onnx/encoder_model_quantized.onnx",
            {"input_features": (1, 80, 3000)},
            {"passes", "drift"},
        ),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", {}, {"random"}),
    ],
    ids=["minilm", "minilm-int8", "whisper-int8", "piper"],
)
def test_healthy_public_models_raise_no_alarm(repository, file, shapes, status):
    assert reduce(download(repository, file), shapes=shapes).status in status


def test_a_merged_whisper_decoder_is_reduced_inside_its_if(release):
    model = download("Xenova/whisper-tiny", "onnx/decoder_model_merged_quantized.onnx")
    (fault,) = reduce(model, python=release("1.26.0"), shapes={"encoder_hidden_states": (1, 1500, 384)}).faults
    assert "Missing required scale" in fault.message
    assert fault.operators[0] == "If"
    assert len(fault.operators) <= 5
    assert report_in()["repro"]["data_bytes"] < 64 * 1024


def test_a_bug_of_an_old_release_is_replayed_and_its_fix_is_found(release):
    nodes = "total = Add(X, residual)\n Y = LayerNormalization(total, gain, shift)"
    model = bury(nodes, "2,4,8", "2,4,8", residual=noise(2, 4, 8), gain=noise(1, 1, 8), shift=noise(1, 1, 8, seed=1))
    assert reduce(model, python=release("1.20.1")).faults[0].workaround["disabled_optimizers"] == [
        "SkipLayerNormFusion"
    ]
    assert [cli("replay", "out/repro.zip", "--python", release(v)).returncode for v in ("1.20.1", "1.32.0")] == [1, 0]
    assert [run_attachment(python=release(version))[0] for version in ("1.24.2", "1.24.3")] == [1, 0]
    done = cli("releases", "out/repro.zip")
    assert done.returncode == 0
    assert "It is fixed in 1.24.3." in done.stdout


def test_the_oldest_release_with_numpy_1_and_another_as_the_reference(release):
    nodes = "Y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(X)"
    model = bury(nodes, "1,2,6,6", "1,2,4,4")
    (fault,) = reduce(model, python=release("1.17.3"), reference_python=release("1.32.0")).faults
    assert fault.operators == ["AveragePool"]
