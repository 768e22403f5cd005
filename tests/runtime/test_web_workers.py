"""The workers in a real browser: what they take and give, and how each kind of failure comes back."""

import contextlib
import threading

import ml_dtypes
import numpy as np
import psutil
import pytest
from onnx import helper

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.load import load_model
from bisect_ort.rounding.precision_probe import precision_probe, read_precision_probe
from bisect_ort.runtime.kinds import find_runtime
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.runtime.web import server
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.runner import Trial
from browsing import WEB, in_a_browser
from build_samples import noise, parse
from helpers import endless_loop, healthy, is_running, save, wait_until

pytestmark = in_a_browser
WEBGPU = "WebGpuExecutionProvider"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("web")
    launcher = Launcher(scratch, 2**34)
    with contextlib.closing(Pool(find_runtime(WEB), scratch)) as pool:

        def run(model, feeds, provider=CPU, seconds=60, **how):
            case = Case(model, [{name: Feed.of(value) for name, value in feeds.items()}], launcher.folder)
            return launcher.in_worker(pool, "target", case, Trial(Target(provider), seconds, compare=True, **how))

        run.folder, run.scratch = launcher.folder, scratch
        yield run


def processes_of(page, kind):
    def has(process):
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            return str(page.scratch) in line and kind in line

    return list(filter(has, psutil.Process().children(recursive=True)))


def passes(page, provider=CPU):
    return page(healthy(), {"input": noise(4, 8)}, provider).seen.ran_through


def transposing(value):
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    ends = ([helper.make_value_info(name, kind)] for name in ("__proto__ é", "输出"))
    graph = helper.make_graph([helper.make_node("Transpose", ["__proto__ é"], ["输出"])], "g", *ends)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 1, 1), (1, 3, 2)])
@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefd", object], ids=lambda each: np.dtype(each).name)
def test_every_type_goes_in_and_comes_out(page, dtype, shape):
    value = np.arange(np.prod(shape, dtype=int)).reshape(shape) - 1
    value = np.asarray(np.char.add("é", value.astype(str)) if dtype is object else value).astype(dtype)
    seen, outputs = page(transposing(value), {"__proto__ é": value})
    assert seen.ran_through, seen
    got = outputs[0]["输出"].load()
    assert (got.dtype, got.shape, got.tolist()) == (value.dtype, value.T.shape, value.T.tolist())


def test_four_bits_go_in_packed(page):
    model = parse("g (int4[5] x) => (float[5] y) { y = DequantizeLinear(x, step) }", 21, step=np.float32(2))
    model.ir_version = 10
    (outputs,) = page(model, {"x": np.array([1, -2, 7, -8, 3]).astype(ml_dtypes.int4)}).outputs
    assert outputs["y"].load().tolist() == [2, -4, 14, -16, 6]


def test_an_input_that_javascript_cannot_make_is_an_obstacle_and_no_fault(page):
    model = parse("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }")
    seen, _ = page(model, {"x": [noise(2)]})
    assert (seen.failure, seen.obstacle) == (None, "onnxruntime-web takes no sequence or optional as an input")


def test_an_output_that_javascript_cannot_hold_is_left_out(page):
    model = parse("g (float[2] x) => (seq(float[2]) y, float[2] z) { y = SequenceConstruct(x)\n z = Neg(x) }")
    seen, outputs = page(model, {"x": noise(2)})
    assert (seen.ran_through, list(outputs[0])) == (True, ["z"])


def test_weights_are_sent_once_even_to_new_workers(page, monkeypatch):
    weights, sent, send = noise(256, 256), [], server._Handler._send_file
    monkeypatch.setattr(
        server._Handler, "_send_file", lambda self, path, **how: (sent.append(path), send(self, path, **how))
    )
    model = load_model(
        save(parse("g (float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }", w=weights)), page.folder
    ).model
    for is_fresh in (False, False, True):
        (outputs,) = page(model, {"x": noise(1, 256)}, fresh=is_fresh).outputs
        np.testing.assert_allclose(outputs["y"].load(), noise(1, 256) @ weights, atol=1e-3)
    assert [path.name for path in sent].count("weights.bin") == 1


def test_the_log_shows_where_each_node_runs(page):
    model = parse("g (float[2] x) => (float[2] y) { a = Sin(x)\n b = Softsign(a)\n y = Cos(b) }")
    facts = page(model, {"x": noise(2)}, WEBGPU, log=True).seen.facts
    assert (facts.nodes[CPU], set(facts.node_counts)) == (["Softsign (/net/Softsign_1)"], {CPU, WEBGPU})


def test_the_probe_of_precision_runs_on_the_kernels_in_typescript(page):
    probe = precision_probe(page.folder)
    (outputs,) = page(probe.model, {name: feed.load() for name, feed in probe.runs[0].items()}, WEBGPU).outputs
    assert read_precision_probe(outputs) is None  # which stands for float32


def test_a_hang_is_ended_and_the_next_trial_runs(page):
    assert page(endless_loop(), {"input": noise(2)}, seconds=2).seen.failure.kind == "hang"
    assert passes(page)


@pytest.mark.parametrize(("process", "kind"), [("--type=renderer", "crash"), ("--type=gpu-process", "device_lost")])
def test_a_process_of_the_browser_that_dies_in_a_run_is_a_failure_and_the_next_trial_runs(page, process, kind):
    assert passes(page, WEBGPU)
    doomed = processes_of(page, process)
    timer = threading.Timer(2, lambda: [each.kill() for each in doomed])
    timer.start()
    failure = page(endless_loop(), {"input": noise(2)}, WEBGPU).seen.failure
    timer.join()
    assert (failure.kind, failure.stage) == (kind, "run"), failure
    assert passes(page, WEBGPU)


def test_a_tab_that_dies_between_trials_is_blamed_on_none(page):
    assert passes(page)
    for each in processes_of(page, "--type=renderer"):
        each.kill()
    wait_until(lambda: not any(map(is_running, processes_of(page, "--type=renderer"))))
    assert passes(page)
