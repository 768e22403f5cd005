"""`report.html`: one file that works offline, with no script."""

from dataclasses import asdict

from bisect_ort.graph.case import Case
from bisect_ort.render.templating import render
from bisect_ort.report import charts, conversion_wording, fix_wording, layout, listing, wording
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


def render_drift_html(report: Report) -> str:
    """For a model that differs from the reference, and has no repro."""
    assert report.mismatch
    code = wording.python_workaround(report).split("\n") if report.workaround else []
    return render(
        "drift.html",
        report=report,
        wording=wording,
        lines=[line for line in lines_without_repro(report) if line not in code],
        geometry=charts,
        parts=charts.allowance_chart(report.mismatch.parts),
    )
