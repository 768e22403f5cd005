"""Parses and formats sizes, durations, shapes, versions, paths and lists as people write them."""

import re
from pathlib import Path

from bisect_ort.errors import BadInputError

MAX_RANK = 32
_QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*([a-z]*)\s*")
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", start=1) for suffix in ("", "b", "ib")
}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _quantity(text: str, units: dict[str, int], examples: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in units or float(match[1]) == 0:
        raise BadInputError(f"Cannot read {text!r}: give a positive amount such as {examples}.")
    return float(match[1]) * units[match[2]]


def parse_size(text: str) -> int:
    """Reads a size such as `2GB` as bytes. Units are powers of 1024, as Windows counts them."""
    return max(1, int(_quantity(text, _BYTES, "512MB or 2GB")))


def parse_duration(text: str) -> float:
    """Reads a time such as `10m` as seconds."""
    return _quantity(text, _SECONDS, "90, 90s, 10m or 1h")


def parse_shape(text: str) -> tuple[int, ...]:
    """Reads `1,3,224,224`, `1x3x224x224` or `[1, 3]`. An empty text is the shape of a scalar."""
    bare = text.strip().strip("[]()").strip()
    sizes = [size.strip() for size in re.split("[,x]", bare)] if bare else []
    if len(sizes) > MAX_RANK or not all(re.fullmatch("[0-9]{1,12}", size) for size in sizes):
        raise BadInputError(f"Cannot read the shape {text!r}: give up to {MAX_RANK} sizes such as 1,3,224,224.")
    return tuple(map(int, sizes))


def format_size(size: float) -> str:
    for unit in ("bytes", "KB", "MB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} GB"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"


def format_share(share: float) -> str:
    """Formats a fraction as a percentage with three significant digits. Only an extreme one gets an exponent."""
    rounded = float(f"{100 * share:.3g}")
    return f"{rounded:,.9g}%"


def counted(number: int, noun: str) -> str:
    """Formats a number with its noun, as in `1 node` or `1,200 nodes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: list[str]) -> str:
    """Joins items as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def abridged(items: list[str], most: int = 6) -> str:
    """Joins the first few items with commas, and counts the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def capitalized(text: str) -> str:
    """Capitalizes the first letter. Unlike `str.capitalize`, this leaves the others as they are."""
    return text[0].upper() + text[1:]


def release_of(version: str) -> tuple[int, ...]:
    """Returns the major and the minor number of a version, for comparing."""
    return tuple(map(int, version.split(".")[:2]))


def from_here(path: Path) -> str:
    """Formats a path relative to the current folder if it lies inside that, and else as it is."""
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)


def shortened(text: str, limit: int) -> str:
    """Cuts the middle out of a long text. More is kept of its end, where an error has its innermost cause."""
    return text if len(text) <= limit else f"{text[: limit // 3]} ... {text[-(limit - limit // 3) :]}"


def one_line(message: str, limit: int) -> str:
    """Returns a message on one line, shortened to about `limit` characters."""
    return shortened(" ".join(message.split()), limit)
