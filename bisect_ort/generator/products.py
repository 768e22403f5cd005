"""Makers of matrix products."""

from bisect_ort.generator.draw import (
    FLOATS,
    INDICES,
    Draw,
    Made,
    Settings,
    Stored,
    makes,
    surveys,
)


def fused_activation(draw: Draw) -> tuple[str, list[float]]:
    """Returns an activation that ONNX Runtime fuses, and its parameters."""
    parameters: dict[str, list[float]] = {
        "LeakyRelu": [draw.choice([0.01, 0.2])],
        "HardSigmoid": [draw.choice([0.2, 1 / 6]), 0.5],
    }
    name = draw.pick("Relu", "Sigmoid", "Tanh", *parameters)
    return name, parameters.get(name, [])


@makes("MatMul")
def matmul(draw: Draw) -> Made:
    if draw.is_wide:  # the sizes of the matrices come first, so that they get the large one
        (rows, inner, columns), batch = draw.shape(3, 3), draw.shape(0, 2 if draw.is_plain else 3, 7)
    else:
        batch, (rows, inner, columns) = draw.shape(0, 4), draw.shape(3, 3)
    dtype, chance = draw.dtype((*FLOATS, *INDICES)), 0 if draw.is_plain else 0.2
    left = [inner] if draw.random() < chance else [*draw.broadcastable(batch), rows, inner]
    right = [inner] if draw.random() < chance else [*draw.broadcastable(batch), inner, columns]
    if draw.is_plain and draw.flag():  # a linear layer
        return [draw.values([*batch, rows, inner], dtype), Stored(draw.values([inner, columns], dtype))], {}
    return [draw.values(left, dtype), draw.values(right, dtype)], {}


@makes("Gemm", "com.microsoft.FusedMatMul")
@surveys("com.microsoft.FusedGemm")
def gemm(draw: Draw) -> Made:
    rows, inner, columns = draw.shape(3, 3)
    settings = (
        Settings(transB=1) if draw.is_plain else draw.perhaps(transA=1, transB=1, alpha=draw.vary(0.5, -1.0, 2.0))
    )
    left = [rows, inner][:: -1 if "transA" in settings else 1]
    right = [inner, columns][:: -1 if "transB" in settings else 1]
    dtype = draw.dtype(FLOATS, among=FLOATS if draw.vary(True, True, False) else ())  # few runtimes have integers
    if draw.op_type == "FusedMatMul":
        batch = draw.shape(0, 3, 7) if draw.is_wide else [2]
        return [draw.values([*batch, *left], dtype), draw.values([*draw.vary([], batch), *right], dtype)], settings
    bias = [draw.values([columns] if draw.is_plain else draw.broadcastable([rows, columns]), dtype)]
    bias *= draw.flag() or draw.is_plain or (draw.is_wide and draw.opset < 11)
    inputs = [draw.values(left, dtype), draw.values(right, dtype), *bias]
    settings |= draw.perhaps(beta=draw.vary(2.0, 0.0, -0.5))
    if draw.op_type == "FusedGemm":
        settings["activation"], parameters = fused_activation(draw)
        settings |= dict(zip(("activation_alpha", "activation_beta"), parameters, strict=False))
    return inputs, {name: value for name, value in settings.items() if dtype in FLOATS or "trans" in name}


_USUAL_EQUATIONS = (
    "ab,bc->ac",
    "abc,acd->abd",
    "abcd,abed->abce",
    "abc,adc->abd",
    "a,b->ab",
    "abc,acde->abde",
    "abcd,ced->abce",
)


@makes("Einsum")
def einsum(draw: Draw) -> Made:
    lengths = {letter: draw.size() for letter in "abcde"}
    terms = [
        "".join(draw.sample("abcde", draw.randint(1, 4)))
        for _ in range(draw.vary(draw.randint(1, 2), 2, draw.vary(1, 3)))
    ]
    if draw.vary(False, False, False, False, True):  # a diagonal
        terms[0] += terms[0][-1]
    used = sorted(set("".join(terms)))
    dots, batch = ("...", draw.shape(0, 2, 5)) if draw.flag() else ("", [])
    result = f"->{dots}{''.join(draw.sample(used, draw.randint(0, len(used))))}" if draw.random() < 0.8 else ""
    equation = ",".join(dots + term for term in terms) + result
    if draw.is_plain:
        equation, batch = draw.choice(_USUAL_EQUATIONS), []
        terms = equation.partition("->")[0].split(",")
    dtype = draw.dtype((*FLOATS, "int64"), among=(*FLOATS, *INDICES, "uint32", "uint64"))  # a sum overflows the others
    inputs = [draw.finite([*batch, *(lengths[letter] for letter in term)], dtype, -3, 3) for term in terms]
    return inputs, {"equation": equation}


@surveys("com.microsoft.CDist")
def distances(draw: Draw) -> Made:
    (rows, inner, columns), dtype = draw.filled(draw.shape(3, 3)), draw.dtype(["float32", "float64"])
    metric = draw.choice(["sqeuclidean", "euclidean"])
    return [draw.finite([count, inner], dtype, -0.4, 0.4) for count in (rows, columns)], {"metric": metric}
