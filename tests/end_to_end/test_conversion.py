"""`--original`: what a conversion broke is found, explained and restored, and the rest of it stays."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import bisect_ort
from bisect_ort.graph.index import sort_nodes
from bisect_ort.graph.walk import rename_values
from build_samples import noise, parse, with_an_outlier, wrong_matvec
from helpers import (
    RELU_CLIP,
    SAMPLES,
    cli,
    half_norm,
    norm,
    on_release,
    paste,
    reduce,
    relu_clip_nodes,
    report_in,
    repro_model,
    run_attachment,
    save,
)

ORIGINAL, INT8 = (SAMPLES / "conversion" / name for name in ("original.onnx", "int8.onnx"))
FIXED = "out/fixed/model.onnx"


def error_of(path, original, **feeds):
    got, want = (
        ort.InferenceSession(str(each), providers=["CPUExecutionProvider"]).run(None, feeds)[0]
        for each in (path, original)
    )
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def without_names(model):
    kept, names = {value.name for value in (*model.graph.input, *model.graph.output)}, {}
    rename_values(model.graph, lambda name: name if name in kept else names.setdefault(name, f"t{len(names)}"))
    for node in model.graph.node:
        node.name = ""
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name, *shape):
        self._feeds = iter([{name: noise(*shape, seed=seed)} for seed in range(30)])

    def get_next(self):
        return next(self._feeds, None)


def pasted_argument(result):
    return eval(f"dict({re.search(r'(?m)^Converter +(.*)', result.summary)[1]})")


def deep(layers, **replaced):
    nodes = " ".join(
        f"p{n} = MatMul(h{n}, w{n})\n s{n} = Sin(p{n})\n h{n + 1} = Add(h{n}, s{n})" for n in range(layers)
    )
    weights = {f"w{n}": noise(4, 4, seed=n) / layers for n in range(layers)}
    return parse(f"net (float[2,4] h0) => (float[2,4] h{layers}) {{ {nodes} }}", **weights | replaced)


def with_another_weight():
    model = with_an_outlier()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(noise(32, 32), "w0"))
    return model


def gemms_with_an_outlier():
    """The second layer reads one huge feature and hardly uses it, so quantizing its input loses all the others."""
    weights = {f"w{n}": noise(32, 32, seed=n) / 6 for n in range(4)}
    weights["w0"][:, 0] *= 1000
    weights["w1"][0] /= 1000
    layers = " ".join(f"h{n + 1} = Gemm(h{n}, w{n}, bias)" for n in range(4))
    return parse(f"g (float[4,32] h0) => (float[4,32] h4) {{ {layers} }}", **weights, bias=noise(32))


def scaled_layer(alpha, weights):
    text = f"g (float[2,40] x) => (float[2,40] y) {{ mixed = Gemm<alpha={alpha}>(x, w)\n y = Tanh(mixed) }}"
    return parse(text, w=weights)


def quantized(model):
    quantization.quantize_dynamic(save(model, "float.onnx"), "int8.onnx", per_channel=True, reduce_range=True)
    return onnx.load("int8.onnx")


SECRET = noise(40, 40, seed=7) / 6
LOST_FACTORS = {
    "the same weights": lambda: scaled_layer(1.0, SECRET),
    "in float16": lambda: convert_float_to_float16(scaled_layer(1.0, SECRET), keep_io_types=True),
    "quantized": lambda: quantized(scaled_layer(1.0, SECRET)),
    "folded into the weights": lambda: scaled_layer(0.25, 4 * SECRET),
}


def test_the_sample_is_located_explained_and_restored():
    result = reduce(INT8, original=ORIGINAL, fix=True)
    report = report_in()
    assert report["diagnosis"]["blame"] == "precision"
    assert "below one 8-bit step" in result.faults[0].cause
    assert "MatMulInteger" in result.faults[0].operators
    assert run_attachment()[0] == 1
    assert report["fix"]["restoration"]["node_names"] == ["/net/MatMul_5"]
    assert report["repro"]["runs"] == 1
    assert "nodes_to_exclude=['/net/MatMul_5']" in result.summary
    operators = [node.op_type for node in onnx.load(FIXED).graph.node]
    assert (operators.count("MatMul"), operators.count("MatMulInteger")) == (1, 3)
    unseen = noise(7, 32, seed=9)
    assert error_of(FIXED, ORIGINAL, h0=unseen) < 0.1
    assert error_of(INT8, ORIGINAL, h0=unseen) > 0.5
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "fed the original&#39;s values" in page
    assert "/net/MatMul_5" in page


def test_without_names_the_models_are_matched_by_structure_and_values():
    reduce(without_names(onnx.load(INT8)), original=onnx.load(ORIGINAL), fix=True)
    matched = report_in()["conversion"]["matched"]
    assert matched["by_values"]
    assert matched["by_name"] + matched["by_structure"] + matched["by_values"] == 9
    assert report_in()["fix"]["restoration"]["node_names"] == ["/net/MatMul_5"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_static_quantization_that_drops_its_relus(form):
    layers = " ".join(f"c{n} = Conv<pads=[1,1,1,1]>(r{n}, w{n})\n r{n + 1} = Relu(c{n})" for n in range(4))
    weights = {f"w{n}": noise(8, 8, 3, 3, seed=n) / 6 for n in range(4)}
    weights["w1"][0] *= 500
    weights["w2"][:, 0] /= 500
    original = save(parse(f"g (float[1,8,6,6] r0) => (float[1,8,6,6] r4) {{ {layers} }}", 13, **weights), "good.onnx")

    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(original, "int8.onnx", Calibration("r0", 1, 8, 6, 6), **kinds)
    result = reduce("int8.onnx", original=original, fix=True)
    beside_the_outlier = (["/net/Conv_2", "/net/Relu_3"], ["/net/Conv_4", "/net/Relu_5"])
    assert [node["name"] for node in report_in()["conversion"]["original_nodes"]] in beside_the_outlier
    assert "/net/Conv_0" not in [node["name"] for node in report_in()["fix"]["changes"][0]["nodes"]]
    assert error_of(FIXED, original, r0=noise(1, 8, 6, 6)) < 0.1
    calibration = Calibration("r0", 1, 8, 6, 6)
    quantization.quantize_static(original, "again.onnx", calibration, **kinds, **pasted_argument(result))
    assert error_of("again.onnx", original, r0=noise(1, 8, 6, 6)) < 0.1


def test_both_branches_of_a_merged_model_are_searched_and_restored():
    def merged(shift):
        text = """g (float[4,4] x, bool go) => (float[4,4] y) { turned = Transpose(w)
            y = If(go) <
                then_branch = yes () => (float[4,4] r) { p = MatMul(x, turned)\n q = Add(p, shift)\n r = Sin(q) },
                else_branch = no () => (float[4,4] r) { p = Mul(x, w)\n q = Sub(p, shift)\n r = Cos(q) }> }"""
        return parse(text, w=noise(4, 4), shift=np.float32(shift))

    original = save(merged(1), "good.onnx")
    result = reduce(merged(2), original=original, fix=True)
    assert result.faults[0].operators in (["Add"], ["Sub"])
    assert sorted(node["op_type"] for node in report_in()["fix"]["changes"][0]["nodes"]) == ["Add", "Sub"]
    assert all(error_of(FIXED, original, x=noise(4, 4, seed=3), go=np.array(go)) < 1e-6 for go in (True, False))


def test_a_healthy_conversion_is_exit_1_with_its_error_and_inputs_are_given_once():
    save(deep(3), "good.onnx")
    save(convert_float_to_float16(deep(3)), "half.onnx")
    np.savez("inputs.npz", h0=noise(2, 4))
    done = cli("half.onnx", "--original", "good.onnx", "--inputs", "inputs.npz", "--ep", "cpu", "--out", "out")
    assert done.returncode == 1
    assert "healthy conversion" in done.stdout
    assert 0 < report_in()["conversion"]["error"] < 0.005


@pytest.mark.parametrize("tolerance", [{}, pytest.param({"rtol": 0.01}, marks=pytest.mark.slow)])
def test_a_region_that_is_wrong_only_on_nearby_inputs_is_restored_too(tolerance):
    nodes = "a = Gemm<alpha={}>(X, W)\n b = Tanh(a)\n m = ReduceMean<axes={}>(b)\n Y = Sub(b, m)"
    for name, settings in (("good.onnx", (0.25, [1])), ("bad.onnx", (1.0, [0, 1]))):
        onnx.save(parse(f"g (float[N,8] X) => (float[N,8] Y) {{ {nodes.format(*settings)} }}", W=noise(8, 8) / 3), name)
    np.savez("row.npz", X=noise(1, 8, seed=1))
    assert bisect_ort.reduce(
        "bad.onnx", ep="cpu", out="out", inputs="row.npz", original="good.onnx", fix=True, **tolerance
    ).fixed
    assert error_of(FIXED, "good.onnx", X=noise(3, 8, seed=2)) < 1e-5


def test_a_tolerance_sets_the_aim():
    def restored(atol):
        reduce(INT8, original=ORIGINAL, fix=True, atol=atol, rtol=0, overwrite=True)
        return report_in()["fix"]["restoration"]["regions"]

    assert (restored(0.5), restored(1e-5)) == (1, 4)


@pytest.mark.slow
def test_regions_are_ranked_by_their_cost_in_few_whole_runs():
    """The first wrong weight is further off, but on a path that hardly counts."""
    original, converted = deep(120), deep(120, w80=noise(4, 4, seed=80) / 60)
    for model, value in ((original, 1), (converted, -50)):
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.float32(v), n) for n, v in (("k", value), ("tiny", 1e-9))
        )
        model.graph.node[-1].output[0] = "main"
        model.graph.node.extend(
            onnx.parser.parse_node(text)
            for text in ("side = Mul(h0, k)", "faint = Mul(side, tiny)", "h120 = Add(main, faint)")
        )
    result = reduce(converted, original=original, fix=True, atol=1e-4, rtol=0)
    assert result.faults[0].operators == ["MatMul"]
    assert report_in()["diagnosis"]["blame"] == "conversion"
    assert [node["output"] for node in report_in()["fix"]["changes"][0]["nodes"]] == ["p80"]
    assert result.trials - report_in()["phases"]["simplify"]["trials"] < 15


@pytest.mark.slow
def test_a_name_that_now_holds_a_scaled_value_is_not_taken_for_the_fault():
    def model(scale, shift):
        text = "g (float[4] x) => (float[4] y) { a = Mul(x, up)\n b = Mul(a, down)\n y = Add(b, shift) }"
        return parse(text, up=np.float32(scale), down=np.float32(1 / scale), shift=np.float32(shift))

    reduce(model(8, 1), original=model(1, 2), fix=True)
    assert [node["output"] for node in report_in()["fix"]["changes"][0]["nodes"]] == ["y"]


@pytest.mark.slow
@on_release("1.32.0")
def test_a_fusion_that_an_offline_optimizer_got_wrong_is_undone_and_kept_from_coming_back():
    original, options = save(wrong_matvec(1), "good.onnx"), ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx"
    ort.InferenceSession(original, options)
    result = reduce("optimized.onnx", original=original, fix=True)
    assert (result.faults[0].operators, report_in()["diagnosis"]["blame"]) == (["FusedMatMul"], "conversion")
    assert [change["rewrite"] for change in report_in()["fix"]["changes"]] == ["restore_original", "barrier_after"]
    feeds = {"input": noise(4, 6)}
    got = ort.InferenceSession(FIXED).run(None, feeds)
    np.testing.assert_allclose(got, ReferenceEvaluator(str(original)).run(None, feeds), rtol=1e-4)


@pytest.mark.slow
@on_release("1.32.0")
def test_a_fault_of_the_runtime_in_the_operators_that_were_converted_wrongly_is_a_fault_of_its_own():
    def model(nodes):
        return parse(f"g (float[4,4] x) => (float[4] y) {{ {nodes} }}", v=noise(4, seed=1))

    original = model("flipped = Transpose<perm=[1,0]>(x)\n y = MatMul(flipped, v)")
    result = reduce(model("same = Transpose(v)\n y = MatMul(x, same)"), original=original, fix=True)
    assert [fault.operators for fault in result.faults] == [["Transpose", "MatMul"]] * 2
    assert [change["rewrite"] for change in report_in()["fix"]["changes"]] == ["restore_original", "barrier_after"]
    (got,) = ort.InferenceSession(FIXED).run(None, {"x": noise(4, 4)})
    np.testing.assert_allclose(got, noise(4, 4).T @ noise(4, seed=1), rtol=1e-4)


@pytest.mark.slow
@on_release("1.32.0")
def test_a_fault_of_the_runtime_is_not_blamed_on_the_conversion():
    (fault,) = reduce(wrong_matvec(1), original=wrong_matvec(1)).faults
    assert report_in()["diagnosis"]["blame"] == "optimizer"
    assert fault.operators == ["Transpose", "MatMul"]


@pytest.mark.slow
def test_overflow_is_found_from_the_float16_model_alone():
    result = reduce(half_norm())
    assert (result.status, [each.work for each in result.unfinished]) == ("inconclusive", ["overflow"])
    assert "Pow '/net/Pow_1' reaches" in result.summary
    assert "ends at 65,504" in result.summary
    assert "overflows" not in reduce(convert_float_to_float16(deep(2)), overwrite=True).summary


@pytest.mark.slow
def test_a_mask_that_overflows_does_no_harm():
    text = "g (float16[4] x) => (float16[4] y) { once = Add(x, mask)\n twice = Add(once, mask)\n y = Softmax(twice) }"
    assert "overflows" not in reduce(parse(text, mask=np.float16([0, 0, -65504, 0]))).summary


@pytest.mark.slow
def test_a_provider_that_overflows_is_not_blamed_and_the_fix_has_no_cast_between_restored_nodes(gpu_double):
    gpu_double(ops=["Pow"], does="strict")
    half = half_norm()
    result = reduce(half, ep="dml", original=norm(), fix=True)
    assert report_in()["diagnosis"]["blame"] == "precision"
    assert "and float16 ends at 65,504" in result.faults[0].cause
    assert [node.op_type for node in repro_model().graph.node] == ["Pow", "Cast"]
    assert report_in()["fix"]["restoration"]["converter_option"] == "node_block_list"
    operators = " ".join(node.op_type for node in onnx.load(FIXED).graph.node)
    assert "Pow ReduceMean Sqrt" in operators
    assert "Tanh Cast" in operators
    converter = OnnxModel(norm())
    converter.convert_float_to_float16(use_symbolic_shape_infer=False, **pasted_argument(result))
    sort_nodes((again := converter.model).graph)
    got, want = (ReferenceEvaluator(each).run(None, {"x": noise(2, 8)})[0] for each in (again, norm()))
    np.testing.assert_allclose(got, want, atol=0.01)


@pytest.mark.slow
def test_without_the_original_the_nodes_that_overflow_are_widened(gpu_double):
    gpu_double(ops=["Pow"], does="strict")
    result = reduce(half_norm(), ep="dml", fix=True)
    assert report_in()["diagnosis"]["blame"] == "precision"
    assert "no kernel is at fault" in result.faults[0].cause
    (change,) = report_in()["fix"]["changes"]
    assert [node["op_type"] for node in change["nodes"]] == ["Pow", "ReduceMean", "Sqrt"]
    got, want = (ReferenceEvaluator(each).run(None, {"x": noise(2, 8)})[0] for each in (FIXED, norm()))
    np.testing.assert_allclose(got, want, atol=0.01)


@pytest.mark.slow
def test_a_resumed_run_goes_on_to_the_fix_and_the_archive_is_anonymized():
    first = reduce(INT8, original=ORIGINAL, anonymize=True)
    assert first.fixed is None
    assert "--original" in report_in()["conversion"]["command"]
    assert run_attachment()[0] == 1
    assert "/net/" not in Path("out/issue.md").read_text(encoding="utf-8")
    with zipfile.ZipFile("out/repro.zip") as archive:
        assert not any(b"/net/" in archive.read(name) for name in archive.namelist())
    assert reduce(INT8, original=ORIGINAL, anonymize=True, resume=True, fix=True).fixed
    with pytest.raises(bisect_ort.BadInputError, match="the original"):
        reduce(INT8, original=with_another_weight(), anonymize=True, resume=True)


@pytest.mark.slow
def test_check_takes_the_original_from_pyproject():
    save(onnx.load(INT8), "project/models/int8.onnx")
    save(onnx.load(ORIGINAL), "project/good.onnx")
    Path("project/pyproject.toml").write_text('[tool.bisect-ort.models."models/int8.onnx"]\noriginal = "good.onnx"\n')
    done = cli("check", "project/models", "--config", "project/pyproject.toml", "--ep", "cpu", "--out", "all")
    (model,) = json.loads(Path("all/summary.json").read_bytes())["models"]
    assert done.returncode == 1
    assert "8-bit step" in model["faults"][0]["cause"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[4] x, float[4] z) => (float[4] y) { y = Add(x, z) }", "only the original has 'z'"),
        ("g (int64[4] x) => (float[4] y) { y = Cast<to=1>(x) }", r"'x' is int64\[4\] in the original"),
        ("g (float[5] x) => (float[5] y) { y = Neg(x) }", r"'x' is float32\[5\] in the original"),
        ("g (float[4] x) => (float[4] a, float[4] b) { a = Neg(x)\n b = Abs(x) }", "only the converted model has 'y'"),
        ("g (float[4] x) => (float[4] y) { y = RandomUniformLike(x) }", "random numbers"),
    ],
)
def test_models_that_cannot_be_matched_are_refused_with_the_reason(text, reason):
    with pytest.raises(bisect_ort.BadInputError, match=reason):
        reduce(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), original=parse(text))


@pytest.mark.slow
def test_inputs_and_outputs_with_other_names_are_matched_in_order():
    original = parse("g (float[4] y) => (float[4] z) { x = Neg(y)\n z = Sin(x) }", 13)
    assert not reduce(parse("g (float16[4] x) => (float16[4] y) { z = Neg(x)\n y = Sin(z) }"), original=original).failed


def test_a_limit_that_cuts_the_inputs_short_is_no_healthy_conversion():
    model = parse("g (float[batch,4] X) => (float[batch,4] Y) { Y = Sin(X) }")
    assert reduce(model, original=model).status == "passes"
    assert reduce(model, original=model, max_trials=1, overwrite=True).status == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("is_static", [False, True], ids=["quantize_dynamic", "quantize_static"])
def test_the_nodes_to_exclude_work_as_pasted_for_a_gemm(is_static):
    def quantize(path, **arguments):
        if is_static:
            quantization.quantize_static(original, path, Calibration("h0", 4, 32), **arguments)
        else:
            quantization.quantize_dynamic(original, path, weight_type=quantization.QuantType.QUInt8, **arguments)
        return error_of(path, original, h0=noise(4, 32))

    original = save(gemms_with_an_outlier(), "good.onnx")
    assert quantize("int8.onnx") > 0.3
    assert quantize("again.onnx", **pasted_argument(reduce("int8.onnx", original=original, fix=True))) < 0.1


@pytest.mark.slow
def test_no_argument_is_offered_if_a_restored_node_has_no_name():
    result = reduce(without_names(onnx.load(INT8)), original=without_names(onnx.load(ORIGINAL)), fix=True)
    assert result.fixed
    assert "nodes_to_exclude" not in result.summary


@pytest.mark.slow
def test_the_command_to_go_on_works_after_no_diagnose():
    cli(INT8, "--original", ORIGINAL, "--ep", "cpu", "--out", "out", "--no-diagnose")
    assert paste(report_in()["conversion"]["command"]).returncode == 0
    assert Path(FIXED).exists()


@pytest.mark.slow
@pytest.mark.parametrize("convert", LOST_FACTORS.values(), ids=LOST_FACTORS)
def test_the_repro_of_a_conversion_is_small_and_has_none_of_the_weights_or_inputs(convert):
    inputs = noise(2, 40, seed=8)
    reduce(convert(), original=scaled_layer(0.25, SECRET), inputs={"x": inputs}, anonymize=True)
    repro = report_in()["repro"]
    assert repro["data_bytes"] < 400
    assert [each for each in repro["real_values"] if "its one element" not in each] == []  # a scale, at most
    with zipfile.ZipFile("out/repro.zip") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(number.tobytes() in content for number in (*SECRET.flat, *(4 * SECRET).flat, *inputs.flat))
    assert run_attachment()[0] == 1


@pytest.mark.slow
def test_weights_that_the_fault_needs_and_that_cannot_be_cropped_are_not_published(monkeypatch):
    monkeypatch.setattr("bisect_ort.reduction.regions.shrink_dimensions", lambda problem: None)
    with pytest.raises(bisect_ort.BadInputError, match="cannot take your values out"):
        reduce(scaled_layer(1.0, noise(40, 40) / 6), original=scaled_layer(1.0, SECRET), anonymize=True)
    assert not Path("out/repro.zip").exists()


def with_three_wrong_regions():
    """Two MatMul nodes have other weights, and a Sin has become a Cos."""
    model = deep(5, w1=3 * noise(4, 4, seed=8), w3=3 * noise(4, 4, seed=9))
    next(node for node in model.graph.node if node.output == ["s4"]).op_type = "Cos"
    return model


def test_all_tells_the_faults_of_a_conversion_from_their_places():
    result = reduce(with_three_wrong_regions(), original=deep(5), all=True)
    places = {fault.operators[0]: report_in(fault.report.parent)["places"] for fault in result.faults}
    assert {operator: sorted(each["output"] for each in own) for operator, own in places.items()} == {
        "MatMul": ["p1", "p3"],
        "Cos": ["s4"],
    }
    assert [run_attachment(fault.report.parent)[0] for fault in result.faults] == [1, 1]


@pytest.mark.slow
def test_all_goes_on_to_the_providers_own_faults_and_the_fix_covers_both():
    original, converted = (
        parse(f"g (float[4] X) => (float[4] Y) {{ a = {operator}(X)\n {relu_clip_nodes('a')} }}", **RELU_CLIP)
        for operator in ("Exp", "Neg")
    )
    result = reduce(converted, original=original, all=True, fix=True)
    assert [fault.operators for fault in result.faults] == [["Neg"], ["Relu", "Clip"]]
    assert result.fixed


@pytest.mark.slow
def test_check_knows_a_conversions_fault_from_its_baseline():
    flags = [
        save(with_another_weight()),
        "--ep",
        "cpu",
        "--original",
        save(with_an_outlier(), "good.onnx"),
        "--overwrite",
    ]
    assert cli("check", *flags).returncode == 1
    cli("check", *flags, "--baseline", "known.json", "--update-baseline")
    assert "1 known" in cli("check", *flags, "--baseline", "known.json").stdout


@pytest.mark.slow
def test_a_baseline_does_not_excuse_another_region_with_the_same_operator():
    flags = ["--ep", "cpu", "--original", save(deep(5), "good.onnx"), "--overwrite", "--baseline", "known.json"]
    cli("check", save(deep(5, w1=3 * noise(4, 4))), *flags, "--update-baseline")
    assert cli("check", save(deep(5, w3=3 * noise(4, 4))), *flags).returncode == 1


def test_a_limit_in_the_search_for_the_regions_is_inconclusive_and_resuming_finishes_it():
    assert reduce(INT8, original=ORIGINAL, max_trials=4).status == "inconclusive"
    assert reduce(INT8, original=ORIGINAL, resume=True).status == "reduced"


@pytest.mark.slow
def test_a_model_that_only_drifts_gets_the_best_trade_if_a_fix_is_asked_for():
    weights = {f"w{n}": noise(32, 32, seed=n) / 6 for n in range(12)} | {"gain": np.float32([20] + [1] * 31)}
    for n in range(0, 12, 2):  # every other layer gets an outlier that it ignores
        weights[f"w{n}"][0] = 0
    fed = [f"Identity(h{n})" if n % 2 else f"Mul(h{n}, gain)" for n in range(12)]
    nodes = " ".join(f"g{n} = {fed[n]}\n p{n} = MatMul(g{n}, w{n})\n h{n + 1} = Tanh(p{n})" for n in range(12))
    original = save(parse(f"net (float[4,32] h0) => (float[4,32] h12) {{ {nodes} }}", **weights), "original.onnx")
    quantization.quantize_dynamic(original, "int8.onnx", reduce_range=True)
    assert reduce("int8.onnx", original=original).status == "drift"
    result = reduce("int8.onnx", original=original, fix=True, overwrite=True)
    before, after = (error_of(path, original, h0=noise(4, 32)) for path in ("int8.onnx", result.fixed))
    assert after < 0.7 * before
    assert "regions restored" in result.summary
