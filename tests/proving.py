"""Proofs of small models, in real workers: sizes that an operator does not define can crash its kernel."""

import contextlib
import functools
import os
import re
from dataclasses import replace

import numpy as np

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.walk import operator_of
from bisect_ort.progress import Listener
from bisect_ort.remedy.proof.comparison import NotProvedError
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.rewrites.registry import MENDS, REWRITES
from bisect_ort.rewrites.site import Refusal
from bisect_ort.runtime.kinds import ONNX_REFERENCE, Runtime, find_runtime
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.rules import Rules

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10}


def agree(got, want, inputs=()):
    """A plain comparison that shares nothing with the proof's own. Where the old nodes give no number, any will do."""
    for ours, theirs in zip(got, want, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        tolerance = TOLERANCES.get(theirs.dtype.name, 0)
        tolerance = tolerance and max([tolerance, *(TOLERANCES.get(each.dtype.name, 0) for each in inputs)])
        counts = np.isfinite(theirs)
        if not np.allclose(ours[counts].astype(float), theirs[counts].astype(float), tolerance, tolerance):
            return False
    return True


def meets_a_bug_of_1_24(case, refusal):
    node = case.model.graph.node[-1]
    if operator_of(node) == "AveragePool":  # from opset 19, it divides a window at the end of an axis by too much
        return opset_of(case.model) >= 19 and any(each.name == "count_include_pad" for each in node.attribute)
    is_complex = re.search(r"\[\d+, \d+, 2\]", refusal)  # only the signal has three axes
    return operator_of(node) == "STFT" and bool(is_complex)  # it reads past the end of a complex signal


class Workshop:
    """Changes models, and proves the changes as `--fix` does."""

    def __init__(self, backends, folder, release):
        self.backends, self.folder, self.release = backends, folder, release
        self.harness = Harness(backends, Rules(), Journal(), Listener())

    @functools.cached_property
    def on_onnx_reference(self):
        """A workshop with onnx.reference as its only evaluator."""
        (evaluator,) = (each for each in self.backends.evaluators if each.is_onnx_reference)
        backends = replace(self.backends, reference=evaluator.reference, evaluators=[evaluator])
        return Workshop(backends, self.folder, self.release)

    def case(self, model, **feeds):
        return Case(model, [{name: Feed.of(array) for name, array in feeds.items()}], self.folder)

    def workpiece(self, case):
        return Workpiece(self.harness, replace(case, folder=self.folder))

    def rewritten(self, name, case):
        """With every node rewritten that can be. None if there is none."""
        piece = self.workpiece(case)
        edited = piece.rewritten(piece.nodes.values(), [next(each for each in REWRITES if each.name == name)])
        return edited.case if edited.nodes else None

    def mended(self, name, case, variant=""):
        piece = self.workpiece(case)
        mend = next(each for each in MENDS if each.name == name and str(variant) in each.description)
        with contextlib.suppress(Refusal):
            return piece.mended(piece.nodes.values(), mend).case
        return None

    def proof(self, before, after, **keywords):
        """The proof that two cases compute the same, or the text that says why there is none."""
        try:
            return prove(
                self.harness, self.workpiece(before), Edited.of(replace(after, folder=self.folder)).flat, **keywords
            )
        except NotProvedError as error:
            return str(error)

    def proof_past_known_bugs(self, before, after):
        """As `proof`. But if a known bug of the CPU provider refutes the change, onnx.reference must prove it."""
        proof = self.proof(before, after)
        if isinstance(proof, str) and self.release == "1.24.4" and meets_a_bug_of_1_24(before, proof):
            return self.on_onnx_reference.proof(before, after)
        return proof

    def outputs(self, case):
        """Those of the CPU provider. None if it fails."""
        outputs = self.harness.reference.record(replace(case, folder=self.folder))
        return outputs and [feed.load() for feed in outputs[0].values()]


@contextlib.contextmanager
def open_workshop(scratch):
    """EVALUATING_PYTHON names another environment to run the nodes in.

    With that, what the oldest onnx builds is not judged by the oldest kernels, whose own faults would refute it.
    """
    runtimes = Runtimes(scratch, find_runtime(os.environ.get("EVALUATING_PYTHON")), "cpu", None)
    runtimes.onnx = runtimes.pool(Runtime(ONNX_REFERENCE, runtimes.target.runtime.path))
    with (
        contextlib.closing(runtimes),
        contextlib.closing(Launcher(scratch, 2 * 1024**3)) as launcher,
    ):
        backends = proven_backends(runtimes, launcher, Target(CPU), None, Listener())
        yield Workshop(backends, launcher.folder, runtimes.target.info().version)
