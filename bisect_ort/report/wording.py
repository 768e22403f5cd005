"""The sentences on what was found: faults, differences, coverage and placement. Every report takes them from here."""

from collections import Counter
from collections.abc import Sequence

from bisect_ort.facts.costs import Conversion, RegionCost
from bisect_ort.facts.covered import GENERATED, Coverage, NotCompared
from bisect_ort.facts.measurements import SIDE_WORDS, Mismatch
from bisect_ort.facts.unfinished import is_cut_short
from bisect_ort.facts.where_it_runs import LeftToCpu, Placement
from bisect_ort.failure.compare import INFINITE, Difference, format_difference
from bisect_ort.failure.precision import TIMES_FOR_A_FAULT
from bisect_ort.report.schema import Report, ReproSummary
from bisect_ort.runtime.providers import provider_named
from bisect_ort.units import counted, format_duration, format_share, format_size, listed

_VALUES_NAMED, _ITEMS_NAMED, _GROUPS_LISTED = 12, 5, 8
# Unfinished work that is said beside its remedy, with the coverage, or below the table of `check`.
_SAID_ELSEWHERE = ("verification", "comparison", "first_session")


def some_of(items: Sequence[object], most: int = _ITEMS_NAMED) -> str:
    """Lists the first few items, and counts the rest."""
    rest = [f"{len(items) - most:,} more"] if len(items) > most else []
    return listed([*map(str, items[:most]), *rest])


def where(report: Report) -> str:
    """Says what ran the model, as in "on the DirectML provider"."""
    if report.test_command:
        return "in the --test command"
    return f"on the {report.target.facts.title} provider{' of onnxruntime-web' * bool(report.environment.browser)}"


def is_fallback(report: Report) -> bool:
    return report.failure is not None and report.failure.kind == "fallback"


# A fault


def verdict(report: Report, place: str = "") -> str:
    """Says how the model fails, and how far it was reduced. `place` is a phrase such as `where` returns."""
    assert report.failure
    assert report.repro
    what = f"{report.failure.headline} {place}".rstrip()
    if report.status != "reduced":
        return f"{what}, with no confirmed repro."
    return f"{what}, reduced from {counted(report.original_nodes, 'node')} to {len(report.repro.nodes):,}."


def code_meaning(report: Report) -> list[str]:
    return [f"{report.failure.code} is {report.code_meaning}."] if report.failure and report.code_meaning else []


def cause(report: Report) -> list[str]:
    """Gives the trigger, and then says where the fault lies."""
    if not report.diagnosis:
        return []
    return [*(condition.text for condition in report.diagnosis.trigger), report.diagnosis.sentence]


def effect(report: Report) -> list[str]:
    """Says what a wrong result does to the outputs of the whole model."""
    if not (mismatch := report.mismatch):
        return []
    if mismatch.is_hidden:
        return ["On these inputs the model's outputs hide it. It showed in a value above them."]
    if whole := mismatch.in_whole:
        return [
            f"In the whole model, output {whole.output!r} differs by {format_difference(whole)}.",
            *top_class(whole),
        ]
    return []


def circumstances(report: Report) -> list[str]:
    """Says what it takes to see the failure, and what else could explain it."""
    assert report.failure
    assert report.repro
    said = []
    if report.reference_failure and not report.diagnosis:
        suspect = "the model or its inputs may be at fault"
        if report.generated_inputs and report.reference_failure.stage == "run":
            suspect = "the generated inputs are the first suspect"
        said.append(f"The reference, {report.environment.reference}, fails as well, so {suspect}.")
    if (report.failure.kind, report.failure.stage) == ("hang", "create") and report.target.uses_gpu:
        said.append("The provider compiles the model then, which may only be slow. A longer --timeout would tell.")
    if rate := report.flakiness:
        attempts = f"it failed in {rate.failures} of {rate.attempts} attempts"
        said.append(f"It is flaky: {attempts}, so {report.environment.repro_file} tries {rate.tries} times.")
    if report.repro.runs > 1 and report.failure.stage == "run":
        said.append(f"It takes {report.repro.runs} runs of one session.")
    inputs = None if report.conversion else report.failing_inputs  # a conversion is run on all sets at once
    if report.generated_inputs and inputs and inputs.description != GENERATED:
        said.append(f"The failure showed with {inputs.description}.")
    return said


def evidence(report: Report) -> list[str]:
    """Gives the measurements behind a fault, which the summary leaves out."""
    said = []
    if mismatch := report.mismatch:
        worst, allowance = mismatch.worst, mismatch.worst.allowance
        if allowance and allowance.is_fault and worst.sort == "values" and not worst.is_exact_type:
            said.append(f"The repro's error is {_against_rounding(worst)} in {allowance.precision}.")
            said += [] if allowance.truth is None else [f"In float64 the value is {allowance.truth:.7g}."]
        if mismatch.first_divergence:
            node = mismatch.first_diverging_node
            inside = f" in the function {node.function!r}, called by {node.caller}" if node and node.function else ""
            said.append(f"In the original, the first tensor that diverges is {mismatch.first_divergence!r}{inside}.")
        if side := mismatch.onnx_reference_sides_with:
            said.append(f"onnx.reference sides with {SIDE_WORDS[side]}.")
    if size := report.size_dependence:
        said.append(
            f"It depends on size: the smallest failing slice has {counted(size.failing_nodes, 'node')} and "
            f"{format_size(size.failing_bytes)} of data, and the largest passing one, in largest-passing/, has "
            f"{counted(size.passing_nodes, 'node')} and {format_size(size.passing_bytes)}."
        )
    if len(report.places) > 1:
        said.append(f"The same fault is in {len(report.places):,} places in the model.")
    return said


def smaller_candidate(report: Report) -> list[str]:
    if not (nodes := some_of(report.unconfirmed_nodes)):
        return []
    return [f"A smaller case, in unconfirmed/, failed during the search but not in a new process: {nodes}."]


def minimality(repro: ReproSummary) -> str:
    return "1-minimal: no single node can go" if repro.is_one_minimal else "not known to be minimal"


def data_notice(repro: ReproSummary, most: int | None = None) -> str:
    """Says which of the user's values the repro holds. By default it names all that an anonymized one has kept."""
    sizes = some_of(repro.shape_constants, most or _ITEMS_NAMED)
    if not repro.real_values and sizes:
        return f"The only original values in the repro are sizes and axes: {sizes}."
    if not repro.real_values:
        return "None of the original weights or input values are in the repro."
    shown = repro.real_values[: most or (None if repro.is_anonymized else _VALUES_NAMED)]
    said = f"The repro still holds original values: {'; '.join(shown)}."
    if shown != repro.real_values:  # the reader must still learn whether weights are among them
        kinds = Counter(_kind_of_value(each) for each in repro.real_values)
        in_all = listed([counted(count, kind) for kind, count in kinds.items()])
        said = f"The repro still holds original values, of {in_all}" + (
            f": {'; '.join(shown)}, and more." if shown[1:] else "."
        )
    return f"{said} These sizes and axes are original too: {sizes}." if sizes else said


def _kind_of_value(description: str) -> str:
    """Returns "input", "weight" or the like, with which `remaining_values` starts each description."""
    words = description.split()
    return " ".join(words[1:3]) if words[0] == "the" else words[0]


# A difference from the reference


def _against_rounding(difference: Difference) -> str:
    assert difference.allowance
    times = difference.allowance.times
    if not difference.allowance.is_measured:
        return "not known to be within rounding"
    if times <= 1:
        return "within what rounding allows"
    if times >= INFINITE:
        return "more than any rounding could do"
    at_most = "" if difference.allowance.is_exceeded else "at most "
    return f"{at_most}{float(f'{times:.2g}'):,.10g} times what rounding allows"


def top_class(difference: Difference) -> list[str]:
    """Says whether another class wins, if the output holds scores over classes."""
    if (top := difference.top_class) is None:
        return []
    if not top.changed:
        return ["The top class is the same" + (f" in all {top.rows:,} rows." if top.rows > 1 else ".")]
    return ["The top class changes" + (f" in {top.changed:,} of {top.rows:,} rows." if top.rows > 1 else ".")]


def difference(mismatch: Mismatch) -> list[str]:
    """Says how far a model with no repro is from the reference."""
    worst = mismatch.worst
    what = f"The value {worst.output!r}, which the outputs hide," if mismatch.is_hidden else f"Output {worst.output!r}"
    weighed = [f"That is {_against_rounding(worst)}."] if worst.allowance else []
    return [f"{what} differs from the reference by {format_difference(worst)}.", *weighed, *top_class(worst)]


def drift(mismatch: Mismatch) -> list[str]:
    """Says why a model that differs from the reference has no fault."""
    part = mismatch.worst_part
    parts = "no part of the model is at fault"
    if part and part.allowance:
        parts = "each part of the model is within its allowance"
        if (most := part.allowance.times) > 1:
            parts = f"no part is over {most:.2g} times its allowance, and a fault is over {TIMES_FOR_A_FAULT} times"
    said = [f"On the reference's own values, {parts}."]
    if mismatch.is_unstable:
        said.append("The output is of no use on these inputs, and neither result can be vouched for.")
    if off := mismatch.reference_is_off:
        assert off.allowance
        said.append(
            f"In {off.output!r} it is the reference that is off, by {off.allowance.reference_error:.3g} from the exact "
            f"result, where the target gives {off.got} for {off.allowance.truth:.7g}."
        )
    if mismatch.reference_saturates:
        said.append("On a processor without VNNI, the CPU provider's products of 8-bit integers saturate.")
    return said


# A difference from the original of a conversion


def relative_error(share: float) -> str:
    return "100% or more" if share >= 1 else format_share(share)


def conversion_error(conversion: Conversion) -> list[str]:
    if conversion.error is None:
        return []
    return [f"The model is off {conversion.original} by {relative_error(conversion.error)}."]


def matching(conversion: Conversion) -> list[str]:
    """Says how the values of the two models were paired."""
    if not (matched := conversion.matched):
        return []
    ways = {"by name": matched.by_name, "by structure": matched.by_structure, "by values": matched.by_values}
    how = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
    among = f"{matched.converted_values:,} here and {matched.original_values:,} in the original"
    return [
        f"Matched {counted(sum(ways.values()), 'value')} ({how}), of {among}.",
        f"The conversion changed {counted(conversion.changed_regions, 'region')}.",
    ]


def region(cost: RegionCost) -> str:
    return str(cost.nodes[0]) if cost.regions == 1 else f"{cost.regions:,} regions together, from {cost.nodes[0]} on"


# What was covered


def tried(covered: Coverage, *, in_full: bool = True) -> list[str]:
    """Names the inputs that were tried, and says so if every node ran. `in_full` adds how they were compared."""
    in_turn = ", in turn in one session" * (in_full and covered.is_in_one_session_too)
    said = [f"Tried {listed([inputs.description for inputs in covered.inputs])}{in_turn}."]
    if covered.threads:
        said.append(f"It passes from {covered.threads} threads too, in one session and in a session each.")
    if in_full and (hidden := some_of([repr(name) for name in covered.compared_above])):
        said.append(f"The outputs say little on these inputs, so the values above them were compared too: {hidden}.")
    return [*said, "Every node ran."] if covered.never_ran == [] and not covered.on_empty_tensors else said


def untested(covered: Coverage, most: int = _ITEMS_NAMED) -> list[str]:
    """Says which nodes and inputs a check did not reach, and names `most` of each kind."""
    said = [*covered.notes, *["A race can be too rare to show in so few runs."] * bool(covered.threads)]
    if idle := covered.on_empty_tensors:
        said.append(
            f"{counted(len(idle), 'node')} had only empty tensors, and so went untested: {some_of(idle, most)}."
        )
    if covered.never_ran is None:
        said.append("Which branches ran is not known, since that takes a reference that runs the model.")
    elif covered.never_ran:
        bodies = some_of([f"the {body.body} of {body.owner}" for body in covered.never_ran], most)
        said.append(f"{counted(sum(body.nodes for body in covered.never_ran), 'node')} never ran: {bodies}.")
    return said


def threads_to_try(report: Report) -> list[str]:
    """Names --threads for a model that has passed from one thread, on a provider that is not safe with several."""
    facts, can_try = report.target.facts, not (report.environment.browser or report.test_command)
    if facts.is_thread_safe or not can_try or (report.coverage and report.coverage.threads):
        return []
    return [f"If your application runs it from several threads, try --threads 2: {facts.title} can fail then."]


def coverage(covered: Coverage) -> list[str]:
    return [*tried(covered), *untested(covered)]


def not_compared(left_out: NotCompared) -> str:
    if left_out.is_everything:
        return f"The results were not compared: {left_out.reason}"
    what = some_of([*left_out.nodes, *(f"the output {name!r}" for name in left_out.outputs)])
    return f"Not compared: {what}, since {left_out.reason}"


def unfinished(report: Report) -> list[str]:
    """Says which work was left undone, and how to go on with it."""
    said = [each.text for each in report.unfinished if each.work not in _SAID_ELSEWHERE]
    return [*said, "--resume goes on from here, and takes new limits."] if is_cut_short(report.unfinished) else said


# Where the model runs


def copies(count: int) -> str:
    return f"{count:,} {'copy' if count == 1 else 'copies'}"


def placement_overview(report: Report, placement: Placement) -> str:
    """Says in one sentence how much of the model the provider takes."""
    provider = " with ".join(provider_named(each).title for each in report.target.chain)
    taken, shapes = counted(placement.on_provider, "node"), placement.shape_arithmetic
    pieces = f" in {counted(placement.partitions, 'partition')}" if placement.partitions else ""
    if not placement.nodes_left:
        but = f", but for {counted(shapes, 'node')} of shape arithmetic, which belong on the CPU" if shapes else ""
        return f"{provider} takes the whole model{pieces}: {taken}{but}."
    moves = f", which makes {copies(placement.copies)} between the two" if placement.copies else ""
    return f"{provider} takes {taken}{pieces} and leaves {placement.nodes_left:,} to the CPU provider{moves}."


def fallback_cost(group: LeftToCpu) -> str | None:
    """Gives the time that these nodes take on the CPU and the bytes that they need copied, if that was measured."""
    if group.seconds is None:
        return None
    copied = f", {format_size(group.bytes_copied)} copied" if group.bytes_copied else ""
    return f"{format_duration(group.seconds)}{copied}"


def placement(report: Report) -> list[str]:
    """Gives the overview, and then a line for each cause that keeps nodes on the CPU provider."""
    if not report.placement:
        return []
    lines, groups = [placement_overview(report, report.placement)], report.placement.left_to_cpu
    for group in groups[:_GROUPS_LISTED]:
        measured = f" ({cost})" if (cost := fallback_cost(group)) else ""
        lines.append(f"  {len(group.nodes):,} {group.op_type}{measured}: {group.text}")
    if others := listed(list(dict.fromkeys(group.op_type for group in groups[_GROUPS_LISTED:]))):
        lines.append(f"  report.html also has the causes for {others}.")
    return lines


def known_fault(report: Report) -> list[str]:
    """Says what is known of a fault from before: where else it fails, its fix, and how to export."""
    if (known := report.known_fault) is None:
        return []
    where = f" of ONNX Runtime {listed(known.fails_on)}" if known.fails_on else ""
    return [
        f"It matches a known fault{where}{', seen on a software GPU' * known.only_on_a_software_gpu}.",
        *[f"That one is fixed in {known.fixed_in}."] * bool(known.fixed_in),
        *filter(None, [known.export_advice]),
    ]
