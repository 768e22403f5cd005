"""No trial writes outside the tool's own folders, or takes anything from an earlier trial or from another process."""

import json

import pytest

from bisect_ort.runtime.confinement import confined
from bisect_ort.runtime.target import Target


def in_own_folder(**settings):
    return confined(Target("AnyExecutionProvider", **settings), lambda name: f"own/{name}")


def test_a_compiled_context_goes_into_the_trials_folder():
    for given in ({}, {"ep.context_file_path": "/app/ctx.onnx"}):
        config = in_own_folder(session_config={"ep.context_enable": "1", **given}).session_config
        assert config == {"ep.context_enable": "1", "ep.context_file_path": "own/model_ctx.onnx"}


def test_tensorrt_gets_no_cache_since_it_could_not_tell_two_candidates_apart():
    options = {"trt_engine_cache_enable": "1", "trt_engine_cache_path": "/app", "trt_fp16_enable": "1"}
    assert in_own_folder(provider_options=options).provider_options == {"trt_fp16_enable": "1"}


@pytest.mark.parametrize("key", ["cache_dir", "openvino:cache_dir", "ModelCacheDirectory", "nv_runtime_cache_path"])
def test_any_other_cache_is_a_new_one(key):
    assert in_own_folder(provider_options={key: "/app"}).provider_options == {key: "own/"}


def test_a_cache_among_openvinos_own_properties_is_left_out():
    options = {"load_config": json.dumps({"GPU": {"CACHE_DIR": "/app", "NUM_STREAMS": "2"}})}
    assert json.loads(in_own_folder(provider_options=options).provider_options["load_config"]) == {
        "GPU": {"NUM_STREAMS": "2"}
    }


def test_a_path_that_is_only_read_stays():
    options = {"backend_path": "/app/QnnHtp.dll", "config_file": "/app/vaip.json"}
    assert in_own_folder(provider_options=options).provider_options == options
