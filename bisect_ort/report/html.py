"""`report.html`: one file that works offline, with no script."""

from dataclasses import asdict

from bisect_ort.graph.case import Case
from bisect_ort.render.templating import render
from bisect_ort.report import charts, conversion_wording, fix_wording, layout, listing, placement_wording, wording
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import Sketch
from bisect_ort.report.summary import lines_without_repro


def render_html(report: Report, sketch: Sketch, repro: Case, twin: Case | None = None) -> str:
    return render(
        "report.html",
        report=report,
        settings=asdict(report.target),
        wording=wording,
        fix_wording=fix_wording,
        placement_wording=placement_wording,
        beside_twin=listing.side_by_side(repro, twin) if twin else [],
        conversion_wording=conversion_wording,
        converted_nodes=report.repro.nodes if report.repro else [],
        error_along=charts.error_chart(report.conversion.errors_along if report.conversion else []),
        picture=layout.lay_out(sketch),
        omitted=sketch.omitted,
        geometry=charts,
        parts=charts.allowance_chart(report.mismatch.parts if report.mismatch else []),
        progress=charts.progress_chart(report.history, report.trials),
        agreement=charts.agreement_chart(report.mismatch.pairs if report.mismatch else []),
    )


def render_html_without_repro(report: Report) -> str:
    """For a model that differs from the reference, or that runs partly on the CPU provider."""
    code = wording.python_workaround(report).split("\n") if report.workaround else []
    return render(
        "no_repro.html",
        report=report,
        wording=wording,
        lines=[
            line for line in lines_without_repro(report) if line not in (*code, *placement_wording.of_a_pass(report))
        ],
        geometry=charts,
        parts=charts.allowance_chart(report.mismatch.parts if report.mismatch else []),
        placement_wording=placement_wording,
    )
