"""`repro.html`, which shows a failure of onnxruntime-web in a browser. It needs only that package and the model."""

import base64
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bisect_ort.failure.compare import MOST_TIES
from bisect_ort.graph.case import Case, Feeds, Value
from bisect_ort.graph.operators import quantized_values
from bisect_ort.render.templating import render
from bisect_ort.report.manifest import Manifest
from bisect_ort.report.recorded import allowed_errors, has_codes, recorded_failure
from bisect_ort.runtime.web.options import session_options
from bisect_ort.runtime.worker import write_value

_SHARED_CODE = Path(__file__).parents[1] / "runtime" / "web" / "page" / "runtime.js"


def write_repro_page(folder: Path, case: Case, expected: Sequence[Feeds], manifest: Manifest) -> None:
    """Writes `repro.html` into `folder`. It holds its values, and the code with which the trials watch for errors."""
    quantized, runs = quantized_values(case.model), list[dict[str, Any]]()
    for number, feeds in enumerate(case.runs):
        outputs = []
        if manifest.threshold and expected:
            for name, feed in expected[number].items():
                allowed = allowed_errors(feed.load(), manifest.threshold, name in quantized)
                outputs.append([name, _as_text(feed.load()), _as_text(allowed)])
        runs.append({"inputs": [[name, _as_text(feed.load())] for name, feed in feeds.items()], "outputs": outputs})
    recorded = recorded_failure(manifest)
    page = render(
        "repro.html",
        manifest=manifest,
        bundle=manifest.runtime_file,
        options=session_options(manifest.target_of_the_repro),
        data_files=[path.name for path in folder.glob("*.data")],
        # JavaScript takes the flag for letter case beside a pattern, and not in it.
        recorded={"stages": recorded.stages, "patterns": [each.removeprefix("(?i)") for each in recorded.patterns]},
        runs=runs,
        left_operator=manifest.signature.left_operator,
        has_codes=has_codes(expected, quantized),
        most_ties=MOST_TIES,
        runtime_source=re.sub(r"(?m)^export ", "", _SHARED_CODE.read_text("utf-8")),
    )
    (folder / "repro.html").write_bytes(page.encode())


def _as_text(value: Value) -> str:
    """Returns a value as the worker protocol has it, in Base64."""
    file = io.BytesIO()
    write_value(file, value)
    return base64.b64encode(file.getvalue()).decode()
