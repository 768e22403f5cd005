"""Writes the one file that the customer sends back, from whatever the runs have left on the disk."""

import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.commands.kit.privacy import Scrubber
from bisect_ort.commands.kit.records import (
    ANSWER,
    WHAT_AN_ANSWER_HOLDS,
    Answer,
    AnsweredModel,
    AnsweredReport,
    Examined,
    OnGpu,
    PackedModel,
    digest_of,
)
from bisect_ort.commands.kit.remembering import catalog_of
from bisect_ort.commands.replay import DATA_FILES
from bisect_ort.disk import move
from bisect_ort.report.known_files import KNOWN_FAULTS, as_text
from bisect_ort.report.records import read_report
from bisect_ort.report.workspace import CONTEXT_FILE, FIXED, files_in
from bisect_ort.report.writer import to_json

LARGEST_CASE, MOST_BYTES_OF_CASES = 2 * 1024**2, 10 * 1024**2  # so that any mail takes the file


def write_answer(
    path: Path, empty: Answer, results: Sequence[tuple[PackedModel, Sequence[Examined]]], kit: Path, work: Path
) -> Answer:
    """Adds the results to an answer that has only the machine, and writes that with its repros and known faults."""
    scrubber, draft = Scrubber([kit, path.parent]), work / "answer.zip"
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        cases = _Cases(archive, scrubber)
        models = [
            AnsweredModel(model.name, Path(model.file).name, model.digest, [_on_gpu(each, cases) for each in own])
            for model, own in results
        ]
        answer = replace(empty, models=models)
        cases.write("README.txt", f"This is the answer of a test by bisect-ort. It holds {WHAT_AN_ANSWER_HOLDS}.\r\n")
        cases.write(ANSWER, to_json(scrubber.scrubbed(json.loads(to_json(answer)))))
        cases.write(KNOWN_FAULTS, as_text(catalog_of(results, answer, kit)))
    move(draft, path)
    return answer


class _Cases:
    """Adds files to the answer. They have no dates, which would tell the customer's time zone."""

    def __init__(self, archive: zipfile.ZipFile, scrubber: Scrubber) -> None:
        self._archive, self._scrubber = archive, scrubber
        self._count, self._room = 0, MOST_BYTES_OF_CASES

    def write(self, name: str, content: str | bytes) -> None:
        member = zipfile.ZipInfo(name)
        member.external_attr = 0o100644 << 16
        self._archive.writestr(member, content, zipfile.ZIP_DEFLATED)

    def add(self, folder: Path) -> int | None:
        """Adds the data of a repro or a twin and returns its number, or None if it is absent, large or compiled."""
        names = list(files_in(folder))
        data = [name for name in names if re.fullmatch(DATA_FILES, name)]
        size = sum((folder / name).stat().st_size for name in data)
        if not data or size > min(LARGEST_CASE, self._room) or any(re.fullmatch(CONTEXT_FILE, each) for each in names):
            return None
        self._count, self._room = self._count + 1, self._room - size
        for name in data:
            self.write(f"cases/{self._count}/{name}", (folder / name).read_bytes())
        if "repro.json" in names:
            manifest = self._scrubber.scrubbed(json.loads((folder / "repro.json").read_bytes()))
            self.write(f"cases/{self._count}/repro.json", to_json(manifest))
        return self._count


def _on_gpu(examined: Examined, cases: _Cases) -> OnGpu:
    if (top := examined.reported_in) is None:
        return OnGpu(examined.gpu, problem=examined.problem)
    reports = []
    for folder in (top / inner for inner in read_report(top).faults or [""]):
        report = read_report(folder)
        repro = cases.add(folder / "repro") if report.status == "reduced" else None
        reports.append(AnsweredReport(report, repro, repro and cases.add(folder / "twin")))
    fixed = top / FIXED / "model.onnx"
    is_fixed = reports[0].report.fix and fixed.exists()
    return OnGpu(examined.gpu, reports, examined.problem, digest_of(fixed) if is_fixed else None)
