import gc
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

from bisect_ort.failure.signature import signature_of
from bisect_ort.graph.case import Feed
from bisect_ort.runtime.target import Target
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.value_store import MOST_BYTES_HELD, ValueStore
from build_samples import noise
from in_memory import EIGHT_NODES, PROVIDER, MemoryRunner, case_of, chain, error, harness_for, taking

TARGET = Target(PROVIDER)
ORACLE = Oracle(TARGET, signature_of(error().failure), seconds=10)


def test_values_left_over_from_an_earlier_call_do_not_delete_those_of_the_next(tmp_path):
    earlier = Feed.of(noise(2))
    shutil.rmtree(ValueStore(tmp_path).file_of(earlier).parent)  # as the end of a call does
    later = Feed.of(noise(2))
    path = ValueStore(tmp_path).file_of(later)
    del earlier
    gc.collect()
    assert path.exists()


def test_a_hang_is_tried_again_under_a_longer_limit_and_not_under_a_shorter_one():
    case, runner, journal = case_of(EIGHT_NODES), MemoryRunner(lambda case, trial: taking(30, trial)), Journal()
    for _ in ("the first run", "a resumed one"):
        harness = harness_for(runner, case, journal)
        assert [harness.trials.observe(case, Trial(TARGET, limit)).hung for limit in (10, 5, 120)] == [
            True,
            True,
            False,
        ]
        assert runner.runs == 2


def test_calibrating_gives_a_new_oracle():
    runner = MemoryRunner(lambda case, trial: error() if trial.attempt % 2 else None)
    oracle = calibrated(harness_for(runner, case_of(EIGHT_NODES)), ORACLE, case_of(EIGHT_NODES))
    assert (oracle.flakiness.failures, oracle.flakiness.attempts, oracle.tries, ORACLE.tries) == (10, 20, 15, 1)


@pytest.mark.parametrize(("provider", "syncs"), [("DmlExecutionProvider", 1), ("CPUExecutionProvider", 0)])
def test_the_journal_is_on_the_disk_before_a_trial_that_could_take_the_machine_down(monkeypatch, provider, syncs):
    synced, case = [], case_of(chain("Neg"))
    monkeypatch.setattr(Journal, "sync", lambda journal: synced.append(journal))
    harness_for(MemoryRunner(), case).trials.observe(case, Trial(Target(provider), 1))
    assert len(synced) == syncs


@pytest.mark.parametrize("size", [0, 3, MOST_BYTES_HELD - 64, MOST_BYTES_HELD, 3 * MOST_BYTES_HELD])
def test_a_value_from_a_worker_is_the_same_whether_or_not_it_is_held_in_memory(tmp_path, size):
    given = Feed.of(np.arange(size).astype(np.uint8))
    store = ValueStore(tmp_path)
    adopted = store.adopt(path := Path(shutil.copy(store.file_of(given), store.new_path())))
    assert np.array_equal(adopted.load(), given.load())
    assert (adopted.checksum, adopted.nbytes) == (xxhash.xxh3_128_hexdigest(path.read_bytes()), path.stat().st_size)
