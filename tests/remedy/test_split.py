from pathlib import Path

from in_memory import MemoryRunner, chain, error, run_in_memory


def test_split_shows_the_error_of_the_stages():
    def behave(case, trial):
        return error("the stages broke") if trial.script else error() if "Cosh" in case.operators else None

    summary = run_in_memory(chain("Neg", "Cosh", "Neg"), MemoryRunner(behave), split=True).summary
    assert "Splitting did not help" in summary
    assert "(the stages broke)" in summary
    assert not Path("out/split").exists()
