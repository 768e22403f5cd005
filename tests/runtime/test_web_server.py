"""What the page's server gives out, and how a bundle is found. No browser is needed."""

import contextlib
import http.client
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.failure.classify import classify
from bisect_ort.failure.signature import signature_of
from bisect_ort.runtime.kinds import find_runtime
from bisect_ort.runtime.target import Target
from bisect_ort.runtime.web.browser import find_browser
from bisect_ort.runtime.web.options import session_options
from bisect_ort.runtime.web.server import Server
from helpers import healthy, reduce


@pytest.fixture
def package():
    dist = Path("node_modules/onnxruntime-web/dist").absolute()
    dist.mkdir(parents=True)
    for name in ("ort.bundle.min.mjs", "ort.webgpu.min.mjs", "ort.node.min.mjs", "private.txt", "../ort.secret.js"):
        (dist / name).write_text(name)
    return dist.parent


@pytest.fixture
def server(package):
    with contextlib.closing(Server(package / "dist")) as started:
        yield started


def status_of(server, path, method="GET", body=None):
    with contextlib.closing(http.client.HTTPConnection(*server.server_address, timeout=20)) as connection:
        connection.request(method, path.replace("SECRET", server.secret), body)
        return connection.getresponse().status


def test_the_server_is_on_loopback_and_gives_only_the_page_the_package_and_offered_files(server):
    server.files["token"] = Path("model.onnx")
    Path("model.onnx").write_text("weights")
    assert server.server_address[0] == "127.0.0.1"
    for path in ("", "page/main.js", "package/ort.bundle.min.mjs", "file/token"):
        assert status_of(server, f"/SECRET/{path}") == 200
        assert status_of(server, f"/{path}") == status_of(server, f"/SECRETx/{path}") == 404
    refused = (
        "package/private.txt",
        "package/../ort.secret.js",
        "package/..%2Fort.secret.js",
        "package/..\\ort.secret.js",
    )
    for path in (*refused, "page/../server.py", "file/model.onnx", "file/", "package/"):
        assert status_of(server, f"/SECRET/{path}") == 404


def test_an_output_is_taken_only_for_a_job_that_asks_for_it_and_only_under_its_own_name(server):
    server.recipients["0"] = SimpleNamespace(output_path=lambda name: Path(f"value-{name}").absolute())
    assert status_of(server, "/SECRET/output/0/0-1", "PUT", b"bits") == 200
    for path in ("/output/0/0-2", "/SECRET/output/1/0-2", "/SECRET/output/0/../0-2"):
        assert status_of(server, path, "PUT") == 404
    assert [(path.name, path.read_bytes()) for path in Path().glob("value*")] == [("value-0-1", b"bits")]


def test_a_folder_stands_for_the_default_bundle_and_a_file_for_itself(package):
    for folder in (package, package / "dist", "."):
        assert find_runtime(folder).path == str(package / "dist/ort.bundle.min.mjs")
    assert find_runtime(package / "dist/ort.webgpu.min.mjs").kind == "web"
    with pytest.raises(RuntimeUnusableError, match="no bundle of onnxruntime-web for WebGPU or WebAssembly"):
        find_runtime(package / "dist/ort.node.min.mjs")


def test_a_folder_with_a_bundle_and_a_library_is_an_ambiguity(package):
    library = Path(find_runtime(Path(onnxruntime.__file__).with_name("capi")).path)
    Path("node_modules/other").mkdir()
    Path("node_modules/other", library.name).write_bytes(library.read_bytes()[:4096])
    for folder in (".", "node_modules"):
        with pytest.raises(BadInputError, match="two runtimes"):
            find_runtime(folder)


def test_wasm_is_never_taken_for_the_cpu_provider_of_another_runtime():
    with pytest.raises(BadInputError, match="wasm is the CPU provider of onnxruntime-web"):
        reduce(healthy(), ep="wasm")


def test_a_browser_that_is_not_there_is_named():
    with pytest.raises(BadInputError, match="no program netscape"):
        find_browser("netscape")


def test_settings_become_the_options_of_onnxruntime_web():
    given = {"forceCpuNodeNames": "a\nb", "preferredLayout": "NCHW"}
    target = Target("WebGpuExecutionProvider", given, {"k": "1"}, "disable", ("A", "B"), {"N": 2})
    assert session_options(target) == {
        "executionProviders": [{"name": "webgpu", "forceCpuNodeNames": ["a", "b"], "preferredLayout": "NCHW"}],
        "graphOptimizationLevel": "disabled",
        "freeDimensionOverrides": {"N": 2},
        "extra": {"k": "1", "optimization.disable_specified_optimizers": "A;B"},
    }


def test_an_error_of_a_kernel_in_typescript_has_its_operator_and_not_its_nodes_name():
    def of(op_type, name):
        return signature_of(classify(f'[WebGPU] Kernel "[{op_type}] {name}" failed. Error: no such rank', "run"))

    assert of("MatMul", "first") == of("MatMul", "/net/second") != of("Gemm", "first")
    assert of("MatMul", "").op_type == "MatMul"
