"""Makers of short chains that exporters write and optimizers fuse."""

from bisect_ort.generator.draw import ANY, FLOATS, Draw, Link, Made, Settings, Stored, makes


@makes("Transpose(Transpose(x))")
def two_transposes(draw: Draw) -> Made:
    shape = draw.shape(1, 6)
    first, second = (draw.perhaps(perm=draw.sample(range(len(shape)), len(shape))) for _ in "ab")
    return [Link("Transpose", [draw.values(shape, draw.choice(ANY))], first)], second


@makes(
    *(
        f"Reshape({each}, shape)"
        for each in ("Reshape(x, sizes)", "Squeeze(x, axes)", "Unsqueeze(x, axes)", "Flatten(x)")
    )
)
def two_reshapes(draw: Draw) -> Made:
    draw.since(draw.choice([11, 14]))
    shape, first = [1, *draw.shape(1, 4)], draw.formula.split("(")[1]
    settings = Settings(Reshape={"shape": [-1]}, Flatten={"axis": 2}).get(first, {"axes": [0]})
    target = draw.sample(shape, len(shape))
    if all(target) and draw.flag():
        target[draw.randrange(len(target))] = -1
    zeros = draw.perhaps(allowzero=1) if draw.opset >= 14 else {}
    return [Link(first, [draw.values(shape, draw.choice(ANY))], settings)], {"shape": target} | zeros


@makes("Clip(Relu(x), low, high)")
def clipped_relu(draw: Draw) -> Made:
    dtype = draw.choice(FLOATS if draw.opset < 14 else (*FLOATS, "int8", "int32"))
    relu = Link("Relu", [draw.values(draw.shape(), dtype)], {})
    if draw.opset < 11:
        return [relu], draw.perhaps(min=draw.choice([-0.5, 0.5]), max=1.5)
    return [relu, *(draw.choice([None, Stored(draw.finite([], dtype, -2, 4))]) for _ in "ab")], {}
