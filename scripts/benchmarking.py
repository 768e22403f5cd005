"""Builds the models that the benchmarks use, and measures one run of bisect-ort."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

sys.path.insert(0, str(Path(__file__).parents[1] / "samples"))
import build_samples

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def write_case(sample: str, folder: Path, blocks: int, width: int = 64, *, external: bool = False) -> None:
    """Writes `model.onnx` and `inputs.npz`: a sample's trigger, three fifths of the way down a residual network.

    Each block has four nodes and one square weight. The trigger has an input of its own, behind a gate that the
    network opens, so it keeps its values and still cannot be cut off without recording them.
    """
    trigger = getattr(build_samples, sample)(0)
    graph, random, hidden = trigger.graph, np.random.default_rng(0), "features"
    own_nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    del graph.node[:]

    def add(op_type: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        name = f"h{len(graph.node)}"
        names = [each if isinstance(each, str) else store(f"{name}_{n}", each) for n, each in enumerate(inputs)]
        graph.node.append(helper.make_node(op_type, names, [name], f"/host/{op_type}_{name}", **attributes))
        return name

    def store(name: str, array: np.ndarray) -> str:
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape, data_location=1)
        if external and array.nbytes > 1024:
            for key, value in (("location", "weights"), ("offset", weights.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            weights.write(array.tobytes())
        graph.initializer.append(tensor if tensor.external_data else numpy_helper.from_array(array, name))
        return name

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "weights").open("wb") as weights:
        for block in range(blocks):
            if block == blocks * 3 // 5:
                gate = add("Greater", add("ReduceSum", add("Abs", hidden), keepdims=0), np.array(-1, np.float32))
                own_nodes[0].input[0] = add("Where", gate, "input", np.array(0, np.float32))
                graph.node.extend(own_nodes)
                hidden = add("Add", hidden, add("ReduceSum", add("Softsign", "output"), keepdims=0))
            product = add("MatMul", hidden, random.standard_normal((width, width), np.float32) / width)
            hidden = add("Add", hidden, add("Tanh", add("Add", product, random.standard_normal(width, np.float32))))
    shape = [dimension.dim_value for dimension in graph.input[0].type.tensor_type.shape.dim]
    graph.input.append(helper.make_tensor_value_info("features", TensorProto.FLOAT, [16, width]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info(hidden, TensorProto.FLOAT, [16, width]))
    (folder / "model.onnx").write_bytes(trigger.SerializeToString())
    own = build_samples.CRASH_INPUTS["input"] if sample == "division_crash" else build_samples.noise(*shape)
    np.savez(folder / "inputs.npz", input=own, features=build_samples.noise(16, width))


@dataclass
class Measured:
    seconds: float
    report: dict
    parent_bytes: int = 0
    largest_bytes: int = 0
    scratch_bytes: int = 0


def _peak_memory(process: psutil.Process) -> int:
    if sys.platform == "linux":
        return int((Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2] or "0").split()[0]) * 1024
    return getattr(process.memory_info(), "peak_wset", process.memory_info().rss)


def run_bisect_ort(folder: Path, *flags: str, watch: bool) -> Measured:
    """Runs and times the whole command. With `watch`, memory and disk are sampled every 50 ms."""
    command = [
        sys.executable,
        "-m",
        "bisect_ort",
        "model.onnx",
        "--ep",
        "cpu",
        "--inputs",
        "inputs.npz",
        "--out",
        "out",
        *flags,
    ]
    measured, started = Measured(0, {}), time.monotonic()
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while watch and process.poll() is None:
        with contextlib.suppress(OSError, psutil.Error):  # processes and files come and go
            measured.parent_bytes = max(measured.parent_bytes, _peak_memory(process))
            peaks = map(_peak_memory, process.children(recursive=True))
            measured.largest_bytes = max(measured.largest_bytes, measured.parent_bytes, *peaks)
            used = sum(path.stat().st_size for path in (folder / "out").rglob("*"))
            measured.scratch_bytes = max(measured.scratch_bytes, used)
        time.sleep(0.05)
    if process.wait():
        raise SystemExit(f"bisect-ort exited with {process.returncode} in {folder}")
    measured.seconds = time.monotonic() - started
    measured.report = json.loads((folder / "out" / "report.json").read_bytes())
    return measured
