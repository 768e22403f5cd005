"""A node's attributes as text."""

from collections.abc import Collection

from onnx import AttributeProto, NodeProto


def attribute_text(attribute: AttributeProto) -> str:
    """Such as `axis=1`. Empty for a tensor or a body."""
    texts = {
        AttributeProto.INT: str(attribute.i),
        AttributeProto.INTS: str(list(attribute.ints)),
        AttributeProto.FLOAT: f"{attribute.f:g}",
        AttributeProto.STRING: attribute.s.decode("utf-8", "replace"),
    }
    return f"{attribute.name}={texts[attribute.type]}" if attribute.type in texts else ""


def has_attributes_of(node: NodeProto, failing: NodeProto, aspects: Collection[str]) -> bool:
    """Whether a node shares the attributes of a failing one that its trigger names. Any group or axis counts as one."""
    own = {attribute.name: attribute for attribute in node.attribute}
    named = (attribute for attribute in failing.attribute if f"attribute:{attribute.name}" in aspects)
    return all(a.name in own and (own[a.name].s, bool(own[a.name].i)) == (a.s, bool(a.i)) for a in named)
