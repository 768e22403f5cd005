"""Rules of the layout that import-linter cannot state."""

import re

from helpers import ROOT

MODULES = [path for path in (ROOT / "bisect_ort").rglob("*.py") if path.stem != "__init__"]


def test_a_spent_budget_is_caught_in_one_place():
    catching = r"(except|suppress\().*BudgetSpentError"
    assert [path.name for path in MODULES if re.search(catching, path.read_text("utf-8"))] == ["run.py"]
