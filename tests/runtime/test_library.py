"""A native library as the runtime. The one in the installed wheel serves, loaded without that package."""

import contextlib
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import build_samples
from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.graph.case import Case, Feed
from bisect_ort.runtime.kinds import find_runtime
from bisect_ort.runtime.native import libraries
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.runner import Trial
from helpers import RELEASE, SAMPLES, bad_gather, cli, endless_loop, healthy, on_release, reduce, report_in, save

FOLDER = Path(onnxruntime.__file__).with_name("capi")
LIBRARY = Path(find_runtime(FOLDER).path)
HEADERS = {
    "win-x64": b"MZ" + bytes(58) + struct.pack("<I", 64) + b"PE\0\0" + struct.pack("<H", 0x8664),
    "win-arm64": b"MZ" + bytes(58) + struct.pack("<I", 64) + b"PE\0\0" + struct.pack("<H", 0xAA64),
    "linux-x64": b"\x7fELF" + bytes(14) + struct.pack("<H", 62),
    "linux-arm64": b"\x7fELF" + bytes(14) + struct.pack("<H", 183),
    "osx-arm64": b"\xcf\xfa\xed\xfe" + struct.pack("<I", 0x100000C),
}
NAMES = {"win": "onnxruntime.dll", "linux": "libonnxruntime.so", "osx": "libonnxruntime.dylib"}
windows_only = pytest.mark.skipif(os.name != "nt", reason="needs DirectML")


def nuget(*platforms, root="package"):
    for platform in platforms:
        path = Path(root, "runtimes", platform, "native", NAMES[platform.partition("-")[0]])
        path.parent.mkdir(parents=True)
        path.write_bytes(HEADERS[platform])
    return root


@pytest.mark.parametrize(
    ("own", "folder"),
    [
        ("Windows x64", "win-x64"),
        ("Windows ARM64", "win-arm64"),
        ("Linux x64", "linux-x64"),
        ("macOS ARM64", "osx-arm64"),
    ],
)
def test_a_package_gives_the_library_for_this_machine(monkeypatch, own, folder):
    monkeypatch.setattr(libraries, "own_platform", lambda: own)
    runtime = find_runtime(nuget(*HEADERS))
    assert (runtime.kind, Path(runtime.path).parts[-3]) == ("library", folder)


def test_another_architecture_is_refused_with_both_names(monkeypatch):
    monkeypatch.setattr(libraries, "own_platform", lambda: "Windows x64")
    with pytest.raises(RuntimeUnusableError, match="built for Windows ARM64, and this Python is for Windows x64"):
        find_runtime(nuget("win-arm64"))


def test_two_libraries_that_fit_are_an_ambiguity(monkeypatch):
    monkeypatch.setattr(libraries, "own_platform", lambda: "Linux x64")
    nuget("linux-x64", root="app/Debug"), nuget("linux-x64", root="app/Release")
    with pytest.raises(BadInputError, match=r"several libraries.*Debug.*Release"):
        find_runtime("app")


def test_an_environment_stands_for_its_interpreter_though_it_holds_a_library():
    assert find_runtime(sys.prefix).kind == "python"


@pytest.mark.parametrize("name", ["onnxruntime.dll", "libonnxruntime.so", "notes.txt", "package.nupkg"])
def test_a_file_that_is_no_library_gets_exit_3(name):
    Path(name).write_text("version https://example.invalid/spec/v1")
    with pytest.raises(RuntimeUnusableError, match=r"ONNX Runtime"):
        find_runtime(name)


def test_a_library_that_is_no_onnx_runtime_gets_exit_3_and_the_reason():
    other = next(FOLDER.glob("*providers_shared*"))
    done = cli("doctor", "--runtime", other)
    assert (done.returncode, "does not export OrtGetApiBase" in done.stderr) == (3, True)


@pytest.mark.skipif(not shutil.which("gcc") or os.name == "nt", reason="needs a compiler")
def test_a_library_that_is_too_old_gets_exit_3_and_its_release():
    source = (
        'const char* version() { return "1.14.1"; } void* base[] = {0, version}; void* OrtGetApiBase() { return base; }'
    )
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "libonnxruntime.so"], input=source.encode(), check=True
    )
    done = cli("doctor", "--runtime", ".")
    assert (done.returncode, "release 1.14.1, and 1.17 or later is needed" in done.stderr) == (3, True)


@pytest.fixture(scope="module")
def in_library(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("library")
    launcher = Launcher(scratch, 2**32)
    with contextlib.closing(Pool(find_runtime(LIBRARY), scratch)) as pool:

        def run(model, **feeds):
            case = Case(model, [{name: Feed.of(value) for name, value in feeds.items()}], launcher.folder)
            seen, outputs = launcher.in_worker(pool, "target", case, Trial(Target(CPU), 60, compare=True))
            assert seen.ran_through, seen
            return {name: feed.load() for name, feed in outputs[0].items()}

        yield run


def one_node(op_type, takes, gives, **attributes):
    node = helper.make_node(op_type, ["ü in"], ["输出"], **attributes)
    graph = helper.make_graph(
        [node], "g", [helper.make_value_info("ü in", takes)], [helper.make_value_info("输出", gives)]
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def tensor_of(element_type):
    return helper.make_tensor_type_proto(element_type, None)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
@pytest.mark.parametrize(
    "dtype",
    [*"?bBhHiIqQefd", object, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn],
    ids=lambda each: np.dtype(each).name,
)
def test_every_type_goes_in_and_comes_out(in_library, dtype, shape):
    value = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    value = np.asarray(np.char.add("é", value.astype(str)) if dtype is object else value).astype(dtype)
    kind = tensor_of(helper.np_dtype_to_tensor_dtype(value.dtype))
    got = in_library(one_node("Identity", kind, kind), **{"ü in": value})["输出"]
    assert (got.dtype, got.shape, got.tolist()) == (value.dtype, value.shape, value.tolist())


def test_four_bits_are_packed_and_unpacked(in_library):
    value, kind = np.array([[1, -2, 3], [-8, 7, 0], [5, 4, -1]]).astype(ml_dtypes.int4), tensor_of(TensorProto.INT4)
    assert in_library(one_node("Transpose", kind, kind), **{"ü in": value})["输出"].tolist() == value.T.tolist()


def test_a_sequence_goes_in_and_comes_out(in_library):
    kind, items = helper.make_sequence_type_proto(tensor_of(TensorProto.FLOAT)), [np.float32([1, 2]), np.float32([[3]])]
    got = in_library(one_node("Identity", kind, kind), **{"ü in": items})["输出"]
    assert [each.tolist() for each in got] == [[1, 2], [[3]]]


def run_attachment(*arguments):
    """Runs the archive's script where importing onnxruntime or onnx would fail."""
    zipfile.ZipFile("out/repro.zip").extractall("elsewhere")
    for name in ("onnxruntime", "onnx", "bisect_ort"):
        Path(f"elsewhere/repro/{name}.py").write_text("raise ImportError")
    done = subprocess.run([sys.executable, "elsewhere/repro/repro.py", *map(str, arguments)], capture_output=True)
    return done.returncode, done.stdout.decode()


@pytest.mark.slow
def test_an_error_gets_a_repro_that_needs_only_the_library_and_replays_only_on_a_runtime():
    result = reduce(bad_gather(), runtime=FOLDER, inputs={"input": np.full(4, 9, np.float32)})
    assert result.faults[0].operators == ["Gather"]
    assert report_in()["environment"]["file"] == LIBRARY.name
    assert (run_attachment(LIBRARY)[0], run_attachment(FOLDER)[0], run_attachment()[0]) == (1, 1, 3)
    assert cli("replay", "out/repro.zip", "--runtime", LIBRARY).stdout.startswith("Still fails the same way")
    assert cli("replay", "out/repro.zip", "--python", sys.executable).stdout.startswith("Still fails the same way")
    assert cli("replay", "out/repro.zip").returncode == 2


@on_release("1.32.0")
@pytest.mark.slow
def test_a_wrong_result_gets_its_optimizer_a_workaround_in_cpp_and_a_fix():
    result = reduce(SAMPLES / "wrong_matvec.onnx", runtime=LIBRARY, fix=True)
    assert result.fixed
    assert result.faults[0].workaround["disabled_optimizers"] == ["MatmulTransposeFusion"]
    assert "```cpp" in Path("out/issue.md").read_text("utf-8")
    assert run_attachment(LIBRARY)[0] == 1


@on_release("1.32.0")
@pytest.mark.slow
def test_a_crash_is_reduced_and_its_script_reports_it():
    result = reduce(SAMPLES / "division_crash.onnx", runtime=LIBRARY, inputs=build_samples.CRASH_INPUTS)
    assert (result.faults[0].kind, result.faults[0].operators) == ("crash", ["Div"])
    assert run_attachment(LIBRARY)[0] == 1


@pytest.mark.slow
def test_a_hang_is_reduced():
    result = reduce(endless_loop(), runtime=LIBRARY, timeout=2, diagnose=False, max_trials=6, reference="none")
    assert result.faults[0].kind == "hang"


def test_a_name_that_the_application_has_given_the_library_is_not_reported():
    own = shutil.copy(LIBRARY, "secret.dll" if os.name == "nt" else "libsecret.so")
    reduce(healthy(), runtime=own)
    assert report_in()["environment"]["file"] in ("onnxruntime.dll", "libonnxruntime.so")


def test_what_a_library_cannot_do_is_refused():
    with pytest.raises(BadInputError, match="cannot run a model in stages"):
        reduce(healthy(), runtime=LIBRARY, split=True)


@windows_only
@pytest.mark.slow
def test_directml_is_the_one_beside_the_library_and_never_the_systems():
    Path("my app").mkdir()
    shutil.copy(LIBRARY, "my app")
    done = cli("doctor", "--runtime", "my app", "--ep", "dml")
    assert (done.returncode, "There is no DirectML.dll beside" in done.stderr) == (3, True)
    shutil.copy(FOLDER / "DirectML.dll", "my app")
    result = reduce(save(onnx.load(SAMPLES / "dml_conv_transpose.onnx")), runtime="my app", ep="dml", fix=True)
    assert (result.faults[0].operators, bool(result.fixed)) == (["ConvTranspose"], True)
    issue = Path("out/issue.md").read_text("utf-8")
    assert (RELEASE in issue, "DirectML 1.15." in issue) == (True, True)
    assert run_attachment("my app")[0] == 1
