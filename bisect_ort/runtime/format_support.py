"""Which releases of ONNX Runtime load which versions of ONNX, as measured with their wheels."""

from bisect_ort.units import release_of

# (release, highest opset, highest IR version). Each but the last is the first release to go that far.
_LIMITS = (("1.17", 20, 9), ("1.18", 21, 10), ("1.21", 22, 10), ("1.23", 23, 11), ("1.24", 25, 13), ("1.32", 28, 14))


def release_that_loads(opset: int, ir_version: int, current: str) -> str | None:
    """Returns a sentence that names the first release after `current` to load these versions, if one is known."""
    for release, most_opset, most_ir in _LIMITS:
        if opset <= most_opset and ir_version <= most_ir:
            if release_of(release) <= release_of(current):
                return None
            if release == _LIMITS[-1][0]:
                return f"ONNX Runtime {release} loads it, and {_LIMITS[-2][0]} does not."
            return f"The first release that loads it is {release}."
    return None
