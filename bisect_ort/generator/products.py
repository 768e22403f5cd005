"""Makers of matrix products."""

from bisect_ort.generator.draw import FLOATS, Draw, Made, makes


@makes("MatMul")
def matmul(draw: Draw) -> Made:
    batch, (rows, inner, columns), dtype = draw.shape(0, 4), draw.shape(3, 3), draw.choice((*FLOATS, "int32", "int64"))
    left = [inner] if draw.random() < 0.2 else [*draw.broadcastable(batch), rows, inner]
    right = [inner] if draw.random() < 0.2 else [*draw.broadcastable(batch), inner, columns]
    return [draw.values(left, dtype), draw.values(right, dtype)], {}


@makes("Gemm", "com.microsoft.FusedMatMul")
def gemm(draw: Draw) -> Made:
    (rows, inner, columns), settings = draw.shape(3, 3), draw.perhaps(transA=1, transB=1, alpha=0.5)
    left, right = (
        [rows, inner][:: -1 if "transA" in settings else 1],
        [inner, columns][:: -1 if "transB" in settings else 1],
    )
    dtype = draw.choice(FLOATS)
    if draw.op_type == "FusedMatMul":
        return [draw.values([2, *left], dtype), draw.values(right, dtype)], settings
    bias = [draw.values(draw.broadcastable([rows, columns]), dtype)] * draw.flag()
    return [draw.values(left, dtype), draw.values(right, dtype), *bias], settings | draw.perhaps(beta=2.0)


@makes("Einsum")
def einsum(draw: Draw) -> Made:
    lengths = {letter: draw.size() for letter in "abcde"}
    terms = ["".join(draw.sample("abcde", draw.randint(1, 4))) for _ in range(draw.randint(1, 2))]
    used = sorted(set("".join(terms)))
    dots, batch = ("...", draw.shape(0, 2)) if draw.flag() else ("", [])
    result = f"->{dots}{''.join(draw.sample(used, draw.randint(0, len(used))))}" if draw.random() < 0.8 else ""
    dtype = draw.choice((*FLOATS, "int64"))
    inputs = [draw.finite([*batch, *(lengths[letter] for letter in term)], dtype, -3, 3) for term in terms]
    return inputs, {"equation": ",".join(dots + term for term in terms) + result}
