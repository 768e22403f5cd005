"""Puts a comparison into the plain values that a report holds."""

from dataclasses import replace

from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.facts.costs import Conversion, RegionCost, TradeOff
from bisect_ort.facts.subject import Original
from bisect_ort.graph.flatten import Place

MOST_REGIONS_LISTED, MOST_PLOTTED = 10, 2000


def original_places(original: Original, comparison: Comparison, region: Region) -> list[Place]:
    """Returns where a region's nodes are in the original's file."""
    nodes = comparison.pairing_of(region).original.recorder.index.nodes
    return [original.origins.place_of(nodes[position]) for position in region.original_nodes]


def described(
    original: Original, comparison: Comparison, summary: Conversion, *, with_steps: bool = False
) -> Conversion:
    """Returns `summary` with the matches and the costs, and with `with_steps` the trade of size for error."""
    readings, costs = comparison.readings, []
    for group in comparison.ranking.costliest[:MOST_REGIONS_LISTED]:
        nodes = [original_places(original, comparison, region)[-1] for region in group.regions]
        costs.append(RegionCost(nodes[:MOST_REGIONS_LISTED], len(nodes), readings[group.regions[0]].error, group.cost))
    along = [(max(region.nodes), reading.error) for region, reading in readings.items() if reading.error]
    plotted = sorted(sorted(along, key=lambda point: -point[1])[:MOST_PLOTTED])
    steps = [TradeOff(len(step.regions), step.size, step.error) for step in comparison.steps] if with_steps else []
    return replace(
        summary,
        matched=comparison.matched,
        changed_regions=len(comparison.suspects),
        costs=costs,
        errors_along=plotted,
        trade_off=steps,
    )
