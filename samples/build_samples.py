"""Builds the sample models: `python samples/build_samples.py`. Each buries a real failure in a healthy network."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def parse(text: str, opset: int = 17, **weights: np.ndarray) -> onnx.ModelProto:
    imports = f'"" : {opset}' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    for position, node in enumerate(model.graph.node):
        node.name = f"/net/{node.op_type}_{position}"
    return model


def bury(nodes: str, takes: str, gives: str, blocks: int = 20, **weights: np.ndarray) -> onnx.ModelProto:
    """`nodes` turn the float tensor X, of shape `takes`, into Y, of shape `gives`. X has the values of the input."""
    above = "".join(f"twice{n} = Add(a{n}, a{n})\n a{n + 1} = Sub(twice{n}, a{n})\n" for n in range(blocks))
    below = "".join(f"bent{n} = Tanh(b{n})\n b{n + 1} = Add(b{n}, bent{n})\n" for n in range(blocks))
    return parse(
        f"""net (float[{takes}] input) => (float[{gives}] output) {{
            a0 = Neg(input)\n {above} X = Neg(a{blocks})
            {nodes}
            b0 = Neg(Y)\n {below} output = Neg(b{blocks}) }}""",
        **weights,
    )


def relu_clip(blocks: int = 20) -> onnx.ModelProto:
    """An optimizer rejects a valid model at creation, and the message names no node."""
    nodes = """wide = Cast<to=11>(X)
        positive = Relu(wide)
        bounded = Clip(positive, low, high)
        Y = Cast<to=1>(bounded)"""
    return bury(nodes, "4,8", "4,8", blocks, low=np.float64(0.25), high=np.float64(1.5))


def lost_edge(blocks: int = 20) -> onnx.ModelProto:
    """Two optimizers together lose an edge. A badly cut slice would give the very same message."""
    nodes = """same = Cast<to=1>(X)
        inverse = Div(one, four)
        Y = Mul(same, inverse)"""
    return bury(nodes, "4,8", "4,8", blocks, one=np.float32(1), four=np.float32(4))


def dml_conv_transpose(blocks: int = 20) -> onnx.ModelProto:
    """DirectML gives 80070057 at creation."""
    nodes = "Y = ConvTranspose<strides=[2], pads=[1,1], output_padding=[1]>(X, kernel)"
    return bury(nodes, "1,2,7", "1,3,14", blocks, kernel=noise(2, 3, 3))


def layer_norm_fusion(blocks: int = 20) -> onnx.ModelProto:
    """The message blames a LayerNormalization, and the model has none."""
    nodes = """mean = ReduceMean<axes=[-1]>(X)
        centred = Sub(X, mean)
        square = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(square)
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        unit = Div(centred, deviation)
        scaled = Mul(unit, gain)
        Y = Add(scaled, shift)"""
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "gain": noise(8), "shift": noise(8, seed=1)}
    return bury(nodes, "4,1", "4,8", blocks, **constants)


def division_crash(blocks: int = 20) -> onnx.ModelProto:
    """The process dies when the least int32 is divided by -1. Needs its inputs."""
    nodes = """whole = Cast<to=6>(X)
        ratio = Div(whole, divisors)
        Y = Cast<to=1>(ratio)"""
    return bury(nodes, "3", "3", blocks, divisors=np.array([2, 3, -1], np.int32))


def skip_layer_norm_rank(blocks: int = 20) -> onnx.ModelProto:
    """The model is at fault: a Reshape gives SkipLayerNormalization a rank that it does not take."""
    nodes = """target = Reshape(sizes, flat)
        regrouped = Reshape(X, target)
        normed = com.microsoft.SkipLayerNormalization(regrouped, regrouped, gain, shift)
        Y = Reshape(normed, flat)"""
    constants = {
        "sizes": np.int64([[2, 2], [2, 8]]),
        "flat": np.int64([-1]),
        "gain": noise(8),
        "shift": noise(8, seed=1),
    }
    return bury(nodes, "2,4,8", "?", blocks, **constants)


def wrong_matvec(blocks: int = 20) -> onnx.ModelProto:
    """An optimizer of the CPU provider silently changes the answer."""
    nodes = """flipped = Transpose<perm=[1,0]>(X)
        Y = MatMul(flipped, vector)"""
    return bury(nodes, "4,6", "6", blocks, vector=noise(4, seed=1))


def dml_fallback() -> onnx.ModelProto:
    """Right, but slow: DirectML has Conv and MaxPool only up to opset 21, and no Gelu of ONNX's own."""
    model = parse(
        """net (float[N,3,16,16] input) => (float[N,8,8,8] output) {
            edges = Conv<pads=[1,1,1,1]>(input, first)
            bent = Tanh(edges)
            mixed = Conv<pads=[1,1,1,1]>(bent, second)
            joined = Add(mixed, bent)
            gated = Gelu(joined)
            scaled = Mul(gated, bent)
            pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(scaled)
            output = Sigmoid(pooled) }""",
        22,
        first=noise(8, 3, 3, 3) / 5,
        second=noise(8, 8, 3, 3, seed=1) / 8,
    )
    model.ir_version = 10
    return model


def web_pool(blocks: int = 20) -> onnx.ModelProto:
    """The default bundle of onnxruntime-web refuses a MaxPool that rounds its size up. No Python package does."""
    return bury("Y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(X)", "1,3,7,7", "1,3,4,4", blocks)


def with_an_outlier(layers: int = 4) -> onnx.ModelProto:
    """Healthy. One unit of its second layer is huge, as in large transformers, which ruins 8-bit activations."""
    weights = {f"w{n}": noise(32, 32, seed=n) / 4 for n in range(layers)}
    weights["gain"] = np.float32([3000] + [1] * 31)
    weights["w2"][0] = 0
    nodes = [f"p{n} = MatMul(h{n}, w{n})\n {'low' if n == 1 else f'h{n + 1}'} = Tanh(p{n})" for n in range(layers)]
    nodes.insert(2, "h2 = Mul(low, gain)")
    return parse(f"net (float[N,32] h0) => (float[N,32] h{layers}) {{ {' '.join(nodes)} }}", **weights)


SAMPLES = (
    relu_clip,
    lost_edge,
    dml_conv_transpose,
    layer_norm_fusion,
    division_crash,
    skip_layer_norm_rank,
    wrong_matvec,
    dml_fallback,
    web_pool,
)
CRASH_INPUTS = {"input": np.float32([8, 9, -(2.0**31)])}

if __name__ == "__main__":
    for build in SAMPLES:
        onnx.save(build(), Path(__file__).with_name(f"{build.__name__}.onnx"))
    np.savez(Path(__file__).with_name("division_crash.npz"), **CRASH_INPUTS)

    from onnxruntime.quantization import quantize_dynamic

    folder = Path(__file__).with_name("conversion")
    folder.mkdir(exist_ok=True)
    onnx.save(with_an_outlier(), folder / "original.onnx")
    quantize_dynamic(folder / "original.onnx", folder / "int8.onnx")
