"""A rewrite that raises is not taken for one that does not apply."""

from bisect_ort.remedy import rewriting
from bisect_ort.rewrites.registry import Mend, Rewrite
from bisect_ort.rewrites.site import require
from in_memory import MemoryRunner, chain, failing_on, run_in_memory


def test_it_is_logged_and_listed_among_what_was_tried(monkeypatch, rewrite_errors):
    broken = Rewrite("broken", "Raises.", (), False, ("Cosh",), lambda site: site.inputs[5])
    unfit = Rewrite("unfit", "Does not apply.", (), False, ("Cosh",), lambda site: require(False, "it is unfit"))
    monkeypatch.setattr(rewriting, "REWRITES", [broken, unfit])
    monkeypatch.setattr(rewriting, "MENDS", [Mend("torn", "Raises.", (), False, lambda *_: {}["key"])])
    summary = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(failing_on("Cosh")), fix=True).summary
    assert "With broken, bisect-ort's own code raised IndexError on Cosh" in summary
    assert "With torn, bisect-ort's own code raised KeyError on the model" in summary
    assert "unfit" not in summary
    assert {message.split()[3] for message in rewrite_errors} == {"broken,", "torn,"}
    rewrite_errors.clear()
