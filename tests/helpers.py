import html
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import bisect_ort
from bisect_ort.graph.index import sort_nodes
from bisect_ort.progress import Listener
from bisect_ort.rewrites.apply import RAISED
from bisect_ort.settings.command_line import as_typed
from build_samples import bury, noise, parse

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "samples"
# Written by release 0.1.0. Never write these again: every later release must read them as they are.
STORED = Path(__file__).with_name("data") / "format-1"
COMMAND = [sys.executable, "-m", "bisect_ort"]
RELEASE = importlib.metadata.version("onnxruntime-directml" if os.name == "nt" else "onnxruntime")
IS_RIG = "WINECONFIGDIR" in os.environ
START = "import numpy as np, onnxruntime as ort\nCPU = ['CPUExecutionProvider']\n"
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX")


def on_release(*releases):
    return pytest.mark.skipif(RELEASE not in releases, reason=f"needs a bug of ONNX Runtime {releases}")


def save(model, path="model.onnx", **keywords):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, str(path), **keywords)
    return Path(path).absolute()


def reduce(model, **settings):
    return bisect_ort.reduce(model, **{"ep": "cpu", "out": "out", **settings})


def cli(*arguments, **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, env=os.environ | environment, timeout=300
    )
    done.stdout, done.stderr = (
        stream.decode("utf-8", "replace").replace("\r", "") for stream in (done.stdout, done.stderr)
    )
    assert "Traceback" not in done.stderr or arguments[0] == "capture", done.stderr
    assert RAISED not in done.stderr, done.stderr
    return done


def paste(command):
    """Runs a printed command in the system's own shell."""
    line = command.replace("bisect-ort", as_typed(COMMAND), 1)
    return subprocess.run(line, shell=True, capture_output=True, text=True, errors="replace", timeout=300)


def capture(program, *flags, python=sys.executable):
    """The finished `capture` of a program, and the arguments of the first command that it prints."""
    Path("app.py").write_text(START + program)
    done = cli("capture", "--out", "saved", *flags, "--", python, "app.py")
    command = re.search(r"(?m)^  bisect-ort (.*)", done.stdout)
    return done, shlex.split(command[1], posix=os.name != "nt") if command else []


def pasted_workaround(result, model_path):
    """The session that the code in the summary makes."""
    scope = {"model_path": model_path}
    exec(textwrap.dedent(re.search(r"(?s) +import onnxruntime.*?InferenceSession.*?\n", result.summary)[0]), scope)
    return scope["session"]


def report_in(folder="out"):
    return json.loads(Path(folder, "report.json").read_bytes())


def page_text(folder="out"):
    """The words of report.html, without its markup."""
    page = Path(folder, "report.html").read_text("utf-8")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def repro_model(folder="out"):
    return onnx.load(str(Path(folder, "repro/model.onnx")))


def repro_inputs(folder="out", run=0):
    tensors = [
        onnx.load_tensor(str(path)) for path in sorted(Path(folder, f"repro/test_data_set_{run}").glob("input_*.pb"))
    ]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def run_attachment(folder="out", python=sys.executable):
    """As a maintainer would: the archive, unpacked elsewhere."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere,
        zipfile.ZipFile(Path(folder, "repro.zip")) as archive,
    ):
        archive.extractall(elsewhere)
        done = subprocess.run([python, str(Path(elsewhere, "repro/repro.py"))], capture_output=True, timeout=120)
    assert b"Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout.decode(errors="replace")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def healthy(blocks=3):
    return bury("Y = Sin(X)", "4,8", "4,8", blocks)


def with_cosh(blocks=8, shape="4,8"):
    """Healthy on a real provider. The GPU double is told to fail on Cosh."""
    return bury("soft = Tanh(X)\n Y = Cosh(soft)", shape, shape, blocks)


def div_mul(source="X", result="Y"):
    """DivMulFusion loses an edge. Needs the weights `DIV_MUL`."""
    return f"""same{result} = Cast<to=1>({source})\n inverse{result} = Div(one, four)
        {result} = Mul(same{result}, inverse{result})\n"""


def relu_clip_nodes(source="X", result="Y"):
    """FuseReluClip rejects float64. Needs the weights `RELU_CLIP`."""
    return f"""wide{result} = Cast<to=11>({source})\n positive{result} = Relu(wide{result})
        bounded{result} = Clip(positive{result}, low, high)\n {result} = Cast<to=1>(bounded{result})\n"""


DIV_MUL = {"one": np.float32(1), "four": np.float32(4)}
RELU_CLIP = {"low": np.float64(0.25), "high": np.float64(1.5)}


def endless_loop(blocks=1):
    nodes = """Y = Loop("", go, X) <body = step (int64 i, bool c, float[2] s) => (bool more, float[2] next) {
        more = Identity(c)\n next = Neg(s) }>"""
    return bury(nodes, "2", "2", blocks, go=np.array(True))


def bad_gather(blocks=3):
    """Fails at run, on any provider, for inputs of 5 and more."""
    return bury("index = Cast<to=7>(X)\n Y = Gather(table, index)", "4", "4", blocks, table=noise(5))


def with_external_data(path, location="weights.data"):
    model = bury(
        "product = MatMul(X, W)\n" + relu_clip_nodes("product"),
        "4,32",
        "4,32",
        1,
        W=noise(32, 32),
        **RELU_CLIP,
    )
    return save(model, path, save_as_external_data=True, location=location)


def norm():
    text = """g (float[2,8] x) => (float[2,8] y) { big = Mul(x, gain)\n square = Pow(big, two)
        mean = ReduceMean<axes=[1]>(square)\n root = Sqrt(mean)
        unit = Div(big, root)\n y = Tanh(unit) }"""
    return parse(text, gain=np.float32(900), two=np.float32(2))


def half_norm():
    model = convert_float_to_float16(norm(), keep_io_types=True)
    sort_nodes(model.graph)
    return model


class Notices(Listener):
    def __init__(self):
        self.texts = []

    def notice(self, text):
        self.texts.append(text)


def branching(inputs, condition, **weights):
    return parse(
        f"""g ({inputs}) => (float[?] y) {{ {condition}
            y = If(go) <then_branch = t () => (float[?] a) {{ b = Sin(x)\n a = Neg(b) }},
                else_branch = e () => (float[?] c) {{ c = Cos(x) }}> }}""",
        **weights,
    )


def unpacked(name="relu_clip"):
    shutil.unpack_archive(STORED / f"{name}.zip", ".")
    return json.loads(Path("repro/repro.json").read_text())


def with_functions(graph, *functions):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    text = "\n".join([graph, *(f"{header} {function}" for function in functions)])
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17, "local" : 1]> {text}')
