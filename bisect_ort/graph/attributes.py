"""Reads, compares and formats the attributes of nodes."""

from collections.abc import Collection

from onnx import AttributeProto, NodeProto


def attribute_text(attribute: AttributeProto) -> str:
    """Formats an attribute, as in `axis=1`. Returns "" unless it is a number, a string or a list of integers."""
    texts = {
        AttributeProto.INT: str(attribute.i),
        AttributeProto.INTS: str(list(attribute.ints)),
        AttributeProto.FLOAT: f"{attribute.f:g}",
        AttributeProto.STRING: attribute.s.decode("utf-8", "replace"),
    }
    return f"{attribute.name}={texts[attribute.type]}" if attribute.type in texts else ""


def has_attributes_of(node: NodeProto, failing: NodeProto, aspects: Collection[str]) -> bool:
    """Whether `node` agrees with `failing` on the attributes that `aspects` names as `attribute:NAME`.

    Strings must be equal. Integers need only both be zero or both not, so axis 1 agrees with axis 2.
    """
    own = {attribute.name: attribute for attribute in node.attribute}
    named = (attribute for attribute in failing.attribute if f"attribute:{attribute.name}" in aspects)
    return all(a.name in own and _gist(own[a.name]) == _gist(a) for a in named)


def _gist(attribute: AttributeProto) -> tuple[bytes, set[bytes], bool]:
    return attribute.s, set(attribute.strings), bool(attribute.i)


def attribute_of(node: NodeProto, name: str, default: list[int]) -> list[int]:
    """Returns an attribute that holds integers as a list, even if it holds only one."""
    return next((list(a.ints) or [a.i] for a in node.attribute if a.name == name), default)
