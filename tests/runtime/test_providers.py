from types import SimpleNamespace

import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.progress import Listener
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.protocol import Capabilities, RuntimeInfo
from bisect_ort.runtime.providers import CPU, choose_provider, provider_named
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import choose_target

OPENVINO = "OpenVINOExecutionProvider"


def openvino_target(plugins, **settings):
    info = RuntimeInfo("1.32.0", [OPENVINO, CPU], "3.11", plugins=plugins, capabilities=Capabilities(settings=True))
    runtimes = SimpleNamespace(target=SimpleNamespace(runtime=None, info=lambda: info))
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


def test_a_pinned_node_is_looked_for_by_its_whole_name():
    logged = LogFacts(nodes={CPU: ["Conv (Conv_10)", "Relu (a (b))"]})
    assert logged.names_on_cpu == {"Conv_10", "a (b)"}


def test_providers_go_by_any_spelling():
    available = ["DmlExecutionProvider", "CPUExecutionProvider"]
    assert {choose_provider(name, available, "1") for name in (None, "DML", "dmlexecutionprovider")} == {available[0]}
    assert choose_provider(None, available[1:], "1") == available[1]
    with pytest.raises(BadInputError, match="Unknown provider"):
        choose_provider("gpu", available, "1")


@pytest.mark.parametrize(
    ("provider", "installed", "advice"),
    [
        ("cuda", ["onnxruntime-1.32.0"], "Install onnxruntime-gpu"),
        ("cuda", ["onnxruntime-1.32.0", "onnxruntime_gpu-1.32.0"], "onnxruntime-gpu is installed there"),
        ("coreml", ["onnxruntime-1.32.0"], "Install onnxruntime .macOS only"),
    ],
)
def test_nobody_is_told_to_install_a_package_that_is_there(provider, installed, advice):
    with pytest.raises(RuntimeUnusableError, match=advice):
        choose_provider(provider, ["CPUExecutionProvider"], "1.32.0", installed)
