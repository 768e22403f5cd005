"""Whether a node that an older opset would accept also means the same there.

ONNX's checker compares only names and types. It lets a Pad keep `wrap` in an opset that has no such mode.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper

from bisect_ort.graph.operator_groups import POOLS, QUANTIZERS
from bisect_ort.graph.types import dtype_of, is_float, shape_of

Types = Callable[[], Mapping[str, TypeProto]]  # the proved types of a model's values; most nodes do not need them
_FIRST_WITH_NEGATIVE_AXES = 11


def means_the_same(node: NodeProto, current: int, wanted: int, types: Types) -> bool:
    """Whether a node gives the same results for every input in the older opset `wanted`, which has its operator.

    ONNX's checker cannot tell, since it compares only names and types.
    """
    if wanted < _FIRST_WITH_NEGATIVE_AXES <= current and _has_a_negative_axis(node):
        return False
    opset, is_concerned = _REVISIONS.get(node.op_type, (0, None))
    return not (is_concerned and wanted < opset <= current and is_concerned(node, types))


def has_a_newer_value(node: NodeProto, current: int, wanted: int) -> bool:
    """Whether a string attribute has a value that only the newer opset describes, such as Pad's `wrap`."""
    new, old = (onnx.defs.get_schema(node.op_type, version).attributes for version in (current, wanted))
    for each in (each for each in node.attribute if each.s and each.name in new and each.name in old):
        word = re.compile(rf"\b{re.escape(each.s.decode(errors='replace'))}\b")
        if word.search(new[each.name].description) and not word.search(old[each.name].description):
            return True
    return False


def _settings(node: NodeProto) -> dict[str, Any]:
    """Returns a node's attributes by name. None stands for a value that a function gets from its caller."""
    return {each.name: None if each.ref_attr_name else helper.get_attribute_value(each) for each in node.attribute}


def _has_a_negative_axis(node: NodeProto) -> bool:
    return any(min([each.i, *each.ints]) < 0 for each in node.attribute if each.name in ("axis", "axes"))


def _may_start_in_the_padding(node: NodeProto, types: Types) -> bool:
    """Whether a pool may have a window that starts past its input.

    From opset 22 on such a window is dropped. In older opsets DirectML keeps it.
    """
    settings = _settings(node)
    if settings.get("ceil_mode", 0) == 0:
        return False
    if None in settings.values():
        return True
    count = len(kernel := settings.get("kernel_shape", []))
    strides, dilations = (settings.get(name, [1] * count) for name in ("strides", "dilations"))
    pads = settings.get("pads", [0] * 2 * count)
    axes = zip(kernel, strides, dilations, pads[:count], pads[count:], strict=False)
    for axis, (length, stride, dilation, before, after) in enumerate(axes, start=2):
        span = (length - 1) * dilation + 1
        if after + stride > span:
            size = next(iter((shape_of(types().get(node.input[0], TypeProto())) or [])[axis:]), None)
            if not isinstance(size, int) or -((span - before - size - after) // stride) * stride >= before + size:
                return True
    return False


def _has_implied_pads(node: NodeProto, types: Types) -> bool:
    """Whether a ConvTranspose works out its own pads. Opset 11 moved an odd one to the other end."""
    settings = _settings(node)
    return "output_shape" in settings or settings.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID")


def _may_have_several_scales(node: NodeProto, types: Types) -> bool:
    """Whether a quantizer may have more than one scale, which takes opset 13."""
    return shape_of(types().get(node.input[1], TypeProto())) not in ([], [1])


def _may_floor_floats(node: NodeProto, types: Types) -> bool:
    """Whether a Mod without `fmod` may get floats, which takes opset 28."""
    if _settings(node).get("fmod"):
        return False
    dtype = dtype_of(types().get(node.input[0], TypeProto()))
    return dtype is None or is_float(dtype)


def _saturates_infinity(node: NodeProto, types: Types) -> bool:
    """Whether a cast saturates to a FNUZ float8 type, in which infinity became NaN before opset 24."""
    settings = _settings(node)
    like = types().get(node.input[1], TypeProto()).tensor_type.elem_type if node.input[1:] else None
    is_concerned = settings.get("to", like) in (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
    return is_concerned and settings.get("saturate") != 0


# The opset from which an operator means something else for some of its nodes, and the test for such a node.
_REVISIONS: dict[str, tuple[int, Callable[[NodeProto, Types], bool]]] = {
    **dict.fromkeys(POOLS, (22, _may_start_in_the_padding)),
    **dict.fromkeys(QUANTIZERS, (13, _may_have_several_scales)),
    **dict.fromkeys(("Cast", "CastLike"), (24, _saturates_infinity)),
    "ConvTranspose": (11, _has_implied_pads),
    "OneHot": (11, lambda node, types: True),  # a negative index has come to count from the end
    "Mod": (28, _may_floor_floats),
}
