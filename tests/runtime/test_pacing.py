import time

from bisect_ort.runtime import pacing
from helpers import Notices


def test_losses_are_remembered_across_invocations_and_the_wait_is_shown(monkeypatch):
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 0.5)
    started, notices = time.time(), Notices()
    for _ in range(4):
        with (pacer := pacing.Pacer(notices)).turn():
            pacer.note_loss()
    assert time.time() - started >= 0.5
    assert any(text.startswith("Waiting 1 s") for text in notices.texts)
