"""`report.html`: one file that works offline, with no script."""

from bisect_ort.output import charts, layout, wording
from bisect_ort.output.report import Report
from bisect_ort.output.sketch import Sketch
from bisect_ort.output.templating import render


def render_html(report: Report, sketch: Sketch) -> str:
    return render(
        "report.html",
        report=report,
        wording=wording,
        picture=layout.lay_out(sketch),
        omitted=sketch.omitted,
        geometry=charts,
        progress=charts.progress_chart(report.history, report.trials),
        agreement=charts.agreement_chart(report.mismatch.pairs if report.mismatch else []),
    )
