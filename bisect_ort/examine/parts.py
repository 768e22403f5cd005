"""Runs a model in parts, many to a trial. A scan does so on the target, and a converted model on the reference."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from bisect_ort.graph.case import Case
from bisect_ort.graph.packs import origin_in_pack, packed

Reading = TypeVar("Reading")
ByOutput = list[tuple[str, Reading]]  # what a run showed, each with the name of the output that it is about


def run_parts(
    parts: Sequence[Case], read: Callable[[Case], ByOutput[Reading] | None], kept_dimensions: Collection[str] = ()
) -> list[ByOutput[Reading] | None]:
    """Returns what `read` makes of each part, under the part's own names, or None for one that cannot be run.

    The parts are run side by side. One that fails spoils its pack, which is then halved.
    """
    if not parts:
        return []
    if (readings := read(packed(parts, kept_dimensions))) is None:
        halves = (parts[: len(parts) // 2], parts[len(parts) // 2 :])
        return [each for half in halves for each in run_parts(half, read, kept_dimensions)] if parts[1:] else [None]
    of_parts: list[ByOutput[Reading]] = [[] for _ in parts]
    for name, reading in readings:
        number, own_name = origin_in_pack(name)
        of_parts[number].append((own_name, reading))
    return list(of_parts)
