"""A node's attributes as text."""

from onnx import AttributeProto


def attribute_text(attribute: AttributeProto) -> str:
    """Such as `axis=1`. Empty for a tensor or a body."""
    texts = {
        AttributeProto.INT: str(attribute.i),
        AttributeProto.INTS: str(list(attribute.ints)),
        AttributeProto.FLOAT: f"{attribute.f:g}",
        AttributeProto.STRING: attribute.s.decode("utf-8", "replace"),
    }
    return f"{attribute.name}={texts[attribute.type]}" if attribute.type in texts else ""
