"""Load, reproduce, reduce, confirm, diagnose, write."""

import contextlib
from pathlib import Path

from onnx import ModelProto

from bisect_ort.options import Options
from bisect_ort.progress import Listener
from bisect_ort.result import Result
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.stages.confirm import confirm
from bisect_ort.stages.context import prepare
from bisect_ort.stages.explain import explain
from bisect_ort.stages.faults import next_finding
from bisect_ort.stages.finding import Finding, Healthy
from bisect_ort.stages.hunt import Hunt
from bisect_ort.stages.outcome import Tally, conclude_healthy, forgetting_a_false_start
from bisect_ort.stages.reproduce import reproduce
from bisect_ort.stages.workspace import Workspace


def run(
    model: Path | ModelProto, options: Options, workspace: Workspace, pools: Runtimes, listener: Listener
) -> Result:
    context = prepare(model, options, workspace, pools, listener)
    with contextlib.closing(context.lab):
        with forgetting_a_false_start(context):
            first = reproduce(context)
        if isinstance(first, Healthy):
            return conclude_healthy(context, first)
        tally = Tally(context, first)
        finding: Finding | None = first
        with tally.writing_reports():
            while finding:
                hunt = _reduce(tally, finding)
                finding = next_finding(hunt, tally.notes) if tally.wants_every_place else None
            tally.find_a_way_out()
        return tally.result()


def _reduce(tally: Tally, finding: Finding) -> Hunt:
    publisher = tally.next_publisher()
    hunt = Hunt(tally.context, finding, publisher.save_if_due if publisher else lambda hunt: None)
    with publisher.keeping_the_best(hunt) if publisher else contextlib.nullcontext():
        hunt.search()
        if not tally.knows(hunt):
            hunt.simplify()
        if not tally.add_place(hunt) and publisher:
            if confirmed := confirm(hunt):
                report = publisher.publish(hunt, confirmed)
                tally.add_fault(hunt, publisher, report)
                tally.explained.append(explain(tally.context, confirmed, report))
            else:
                tally.add_fault(hunt, publisher, publisher.save_unconfirmed(hunt, "unconfirmed"))
    return hunt
