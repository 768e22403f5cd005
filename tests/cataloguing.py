"""Writes known faults for tests, as a survey would."""

from pathlib import Path

from bisect_ort.known.records import Catalog, Cure, Form, KnownFault, KnownNode, Symptom
from bisect_ort.report.known_files import KNOWN_FAULTS, as_text

AN_ERROR = Symptom("An error at run", "error")


def form(operator, *when, cures=(), passed=0):
    return Form([KnownNode(operator, list(when))], 9, passed, [Cure(name, "") for name in cures])


def known(name, *forms, symptom=AN_ERROR, **fields):
    return KnownFault(name, symptom, list(forms), **{"fails_on": ["1.20.1"]} | fields)


def survey_folder(*faults, fallbacks=(), provider="cuda", folder="ours"):
    Path(folder).mkdir(exist_ok=True)
    catalog = Catalog(version=1, provider=provider, faults=list(faults), fallbacks=list(fallbacks))
    Path(folder, KNOWN_FAULTS).write_text(as_text(catalog), "utf-8")
    return folder
