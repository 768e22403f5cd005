"""The sentences about a comparison with the original that the summary and the page share."""

from bisect_ort.facts.costs import Conversion, RegionCost, TradeOff
from bisect_ort.facts.fix import Fix, Restoration
from bisect_ort.report import wording
from bisect_ort.units import counted, format_share, format_size

_FOR_WHICH_CONVERTER = (
    "For convert_float_to_float16 of onnxconverter-common, or of ONNX Runtime's OnnxModel. "
    "ONNX Runtime's plain function of that name leaves float16 between those nodes."
)


def error(share: float) -> str:
    return "100% or more" if share >= 1 else format_share(share)


def comparison(conversion: Conversion) -> list[str]:
    said = [] if conversion.error is None else [f"The model is off {conversion.original} by {error(conversion.error)}."]
    if matched := conversion.matched:
        ways = {"by name": matched.by_name, "by structure": matched.by_structure, "by values": matched.by_values}
        how = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        among = f"{matched.converted_values:,} here and {matched.original_values:,} in the original"
        said.append(f"Matched {counted(sum(ways.values()), 'value')} ({how}), of {among}.")
        said.append(f"The conversion changed {counted(conversion.changed_regions, 'region')}.")
    if conversion.original_nodes:
        said.append(f"The repro stands for the original's {wording.some_of(conversion.original_nodes)}.")
    return said


def nodes_of(cost: RegionCost) -> str:
    return str(cost.nodes[0]) if cost.regions == 1 else f"{cost.regions:,} regions together, from {cost.nodes[0]} on"


def cost(measured: RegionCost) -> str:
    return f"{error(measured.cost)} at the outputs, {error(measured.own_error)} on its own: {nodes_of(measured)}"


def step(trade: TradeOff) -> str:
    return f"{counted(trade.regions, 'region')} restored: {format_size(trade.bytes)}, off by {error(trade.error)}"


def restoration(restored: Restoration) -> list[str]:
    regions = counted(restored.regions, "region")
    said = f"Run from the written file, with {regions} restored, it is off the original by {error(restored.error)}"
    if restored.error_on_other_inputs is not None:
        said += f", and by {error(restored.error_on_other_inputs)} on nearby inputs"
    return [f"{said}. It takes {format_size(restored.bytes_after)}, and took {format_size(restored.bytes_before)}."]


def converter_argument(fix: Fix) -> list[str]:
    """To convert the model again without the nodes that were restored."""
    restored = fix.restoration
    if not (restored and restored.converter_option and restored.node_names):
        return []
    argument = f"{restored.converter_option}={restored.node_names!a}"
    return [argument, _FOR_WHICH_CONVERTER] if restored.converter_option == "node_block_list" else [argument]


def how_to_fix(conversion: Conversion) -> list[str]:
    """The last line is what to type."""
    return [
        "To take the costliest regions from the original, and keep the rest of the conversion:",
        conversion.command or "Call reduce() again with fix=True and resume=True.",
    ]
