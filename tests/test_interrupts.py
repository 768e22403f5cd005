import subprocess
import sys

import pytest

START = """import signal, time, weakref
from bisect_ort.interrupts import handle_interrupts, uninterrupted
handle_interrupts()
try:
{}
    time.sleep(20)
except KeyboardInterrupt:
    print("interrupted")"""


@pytest.mark.parametrize(
    ("block", "printed"),
    [
        (
            "    with uninterrupted():\n        signal.raise_signal(signal.SIGTERM)\n        print('finished')",
            ["finished", "interrupted"],
        ),
        (
            "    weakref.finalize(lambda: None, signal.raise_signal, signal.SIGTERM)\n"
            "    for _ in range(2000): time.sleep(0.01)",
            ["interrupted"],
        ),
    ],
    ids=["held back", "in a finalizer"],
)
def test_an_interrupt_at_a_bad_moment_arrives_afterwards(block, printed):
    done = subprocess.run([sys.executable, "-c", START.format(block)], capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (printed, "")
