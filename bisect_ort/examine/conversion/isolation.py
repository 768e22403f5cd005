"""Runs each region of the converted model on the original's values, so that no error reaches it from above."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from bisect_ort.examine.conversion.pairing import Pairing, Region, reaching
from bisect_ort.examine.conversion.samples import Batches
from bisect_ort.examine.parts import ByOutput, run_parts
from bisect_ort.failure.distance import distance
from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import is_float, type_of_feeds
from bisect_ort.graph.walk import keep_items, unused_name, value_names
from bisect_ort.slicing.recorder import Recorded
from bisect_ort.trials.harness import Harness

GROSS = 0.2  # a region that is this far off, and feeds others that are, may only have been matched wrongly


@dataclass(frozen=True)
class Reading:
    """How far one region is off when it runs alone on the original's values."""

    error: float  # 1 if it fails
    fails: bool = False
    overflows_on_entry: bool = False  # the original's values do not fit its inputs, so it is not the first to go wrong
    highest: float = 0  # of the original's values that it reads or gives
    original_dtype: np.dtype[Any] | None = None  # of its value
    worst_run: int | None = None  # None if it fails, in whichever run


def original_values(pairing: Pairing, regions: Sequence[Region]) -> Recorded | None:
    """Returns what these regions should read and give, under the converted model's names."""
    names = list(dict.fromkeys(name for region in regions for name in (*region.sources, region.value)))
    values = pairing.original.recorder.values([pairing.matches[name] for name in names])
    return values and {name: values[pairing.matches[name]] for name in names}


def _isolated(pairing: Pairing, region: Region, values: Recorded) -> Case:
    """Returns the region as a case that is fed from `values`.

    If one of its nodes also computes a source, that output is renamed, so that the recorded value is used.
    """
    recorder = pairing.converted.recorder
    feeds = {name: [_as_converted(pairing, name, feed) for feed in values[name]] for name in region.sources}
    types = {name: fed for name in region.sources if (fed := type_of_feeds(feeds[name], static=True))}
    piece = cut(recorder.index, region.nodes, [region.value])
    declared = {name: recorder.types[name] for name in piece.outputs if name in recorder.types}
    model = slice_model(recorder.case.model, recorder.index, piece, declared | types)
    taken = value_names(model)
    unused = {name: unused_name(f"{name}_converted", taken) for name in region.sources if name not in piece.inputs}
    for node in model.graph.node:
        node.output[:] = [unused.get(name, name) for name in node.output]
    for value in (value for value in model.graph.output if value.type.HasField("tensor_type")):
        value.type.tensor_type.ClearField("shape")
    keep_items(model.graph.value_info, lambda value: value.name not in unused)
    model.graph.input.extend(ValueInfoProto(name=name, type=types.get(name)) for name in unused)
    return recorder.case.with_model(model, feeds)


def alone(pairing: Pairing, region: Region, values: Recorded) -> Case:
    """Returns one region for a repro, without nodes that belong to another and only hand it something on the side.

    A fused embedding also gives every attention its mask, and would bring all its weights along.
    """
    recorder = pairing.converted.recorder
    index = recorder.index
    foreign = [p for p in region.nodes[:-1] if any(name in pairing.matches for name in index.writes[p])]
    handed = [name for position in foreign for name in index.writes[position] if name not in pairing.matches]
    if handed and (own := recorder.values(handed)):
        nodes, sources = reaching(pairing.converted, region.value, {*pairing.matches, *handed})
        region, values = replace(region, nodes=nodes, sources=sources), values | own
    case = _isolated(pairing, region, values)
    return case.with_model(drop_unread(case.draft()))


def _as_converted(pairing: Pairing, name: str, feed: Feed) -> Feed:
    if feed.shape is None or feed.dtype is None or pairing.dtype(name, feed.dtype) == feed.dtype:
        return feed
    return Feed.of(pairing.as_converted(name, np.asarray(feed.load())))


def read_regions(harness: Harness, pairing: Pairing, regions: Sequence[Region]) -> dict[Region, Reading]:
    """Runs each region on the reference, and returns how far it is off.

    Many run at a time, so it takes about as long as one run of each model. A region whose values Python cannot fetch is
    left out.
    """

    def outputs_of(pack: Case) -> ByOutput[list[Feed]] | None:
        runs = harness.reference.record(pack)
        return [(name, [run[name] for run in runs]) for name in runs[0]] if runs else None

    readings, batches = dict[Region, Reading](), Batches()
    for batch in batches.of(regions):
        harness.budget.require()
        harness.progress.show_parts(len(readings), len(regions))
        together = original_values(pairing, batch)
        batches.took(list((together or {}).values()))
        fed = {region: values for region in batch if (values := together or original_values(pairing, [region]))}
        results = run_parts([_isolated(pairing, *each) for each in fed.items()], outputs_of)
        for (region, values), outputs in zip(fed.items(), results, strict=True):
            got = None if outputs is None else dict(outputs).get(region.value, values[region.value])
            readings[region] = _reading(pairing, region, values, got)
    harness.progress.show_parts(len(regions), len(regions))
    return readings


def _reading(pairing: Pairing, region: Region, values: Recorded, outputs: Sequence[Feed] | None) -> Reading:
    """Compares a region's results with the original's. `outputs` has its value in each run, or is None if it fails."""
    wanted, overflows, highest = values[region.value], False, 0.0
    for name in (*region.sources, region.value):
        for feed in values[name]:
            if (
                feed.shape is not None
                and feed.dtype is not None
                and is_float(feed.dtype)
                and pairing.dtype(name, feed.dtype) != feed.dtype
            ):
                array = np.asarray(feed.load())
                high = float(array.max(initial=0, where=np.isfinite(array)))
                highest = max(highest, high)
                is_lost = not np.isfinite(pairing.as_converted(name, np.array(high, feed.dtype)))
                overflows = overflows or (is_lost and name != region.value)
    errors = [1.0] if outputs is None else []
    for output, want in zip(outputs or (), wanted, strict=False):
        got = output.load()
        got = pairing.as_original(region.value, got) if isinstance(got, np.ndarray) else got
        errors.append(distance(got, want.load(), is_robust=True))
    worst_run = errors.index(max(errors)) if outputs else None
    return Reading(1 if overflows else max(errors), outputs is None, overflows, highest, wanted[0].dtype, worst_run)


def without_false_matches(
    harness: Harness, pairing: Pairing, readings: dict[Region, Reading]
) -> tuple[Pairing, dict[Region, Reading]]:
    """Drops the matches between values that only share a name, and measures the merged regions.

    A converter may keep a name and change what it holds, as by moving a scale into the next weights. Then the region
    that gives it and those that read it all look wrong, and are right when they are taken together.
    """
    readers: dict[str, list[Region]] = {}
    for region in readings:
        for source in region.sources:
            readers.setdefault(source, []).append(region)

    def is_off(region: Region) -> bool:
        return readings[region].error > GROSS and not readings[region].overflows_on_entry

    outputs = {value.name for value in pairing.converted.recorder.case.model.graph.output}
    uncertain = {
        each.value for each in readings if is_off(each) and any(map(is_off, readers.get(each.value, ())))
    } - outputs
    uncertain = {each.value for each in readings if each.value in uncertain and uncertain.isdisjoint(each.sources)}
    if not uncertain:
        return pairing, readings
    merged = pairing.without(uncertain)
    again = read_regions(harness, merged, [region for region in merged.regions if region not in readings])
    still_off = {position for region, reading in again.items() if reading.error > GROSS for position in region.nodes}
    false = {name for name in uncertain if pairing.converted.recorder.index.producer[name] not in still_off}
    pairing, known = pairing.without(false), readings | again
    known |= read_regions(harness, pairing, [region for region in pairing.regions if region not in known])
    return pairing, {region: known[region] for region in pairing.regions if region in known}
