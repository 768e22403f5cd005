"""A stand-in for what no machine here can do: lose a GPU, or fail by chance or by history.

It offers DmlExecutionProvider, computes on the real CPU provider, and raises the texts of public bug reports.
GPU_DOUBLE holds its behaviour as JSON:
  state       an existing folder, in which the processes count their sessions; required
  ops         the operators that a model must all have in order to fail
  at_least    how many of the first one it takes
  file_size   how large the model's own file must be, which external data does not count towards
  does        a group of tests/data/error-messages.json, "wrong", "garbage": NaN unless the process is new,
              "power_cut": it kills the program that has started it,
              "strict": onnx.reference computes every model, in which float16 overflows as it does on a GPU, or
              "tf32": it computes them too, and MatMul rounds its operands to ten bits. The provider is then CUDA.
  rate        the chance that it happens
  when        "second_run", "shape_change", "first_session" (of a process), "overlap" (with any other run),
              "overlap_in_session", or "other_thread" (than the one that made the session)
  decoy       every session of a process but its first fails too, whatever the model
  spoils      after a failure, the process's next session crashes
  down_for    how many sessions fail after a loss
  spared_by   a provider option, as KEY=VALUE, with which it does not happen
  dead        one with which no session can be made
"""

import json
import os
import random
import sys
import threading
import time
from pathlib import Path


def strictly(path, names, feeds):
    import numpy as np
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(path).run(names, feeds)


def in_tf32(path, names, feeds):
    import numpy as np
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class MatMul(OpRun):
        def _run(self, *operands):
            return (np.matmul(*(((each.view(np.uint32) + 4096) >> 13 << 13).view(np.float32) for each in operands)),)

    return ReferenceEvaluator(path, new_ops=[MatMul]).run(names, feeds)


def install(behaviour):
    import onnxruntime as ort

    state, gpu = Path(behaviour["state"]), "DmlExecutionProvider"
    if behaviour["does"] == "tf32":
        gpu = "CUDAExecutionProvider"
    groups = json.loads((Path(__file__).parents[1] / "data/error-messages.json").read_text())["groups"]
    process = {"is_poisoned": False, "sessions": 0, "running": []}

    def count(name):
        with (state / name).open("a") as file:
            file.write(f"{time.time()}\n")
        return len((state / name).read_text().split())

    def fail():
        if behaviour["does"] == "power_cut":
            os.kill(os.getppid(), 9)
            time.sleep(60)
        texts = groups[behaviour["does"]]
        process["is_spoiled"] = behaviour.get("spoils")
        if "device-lost" in behaviour["does"]:
            process["is_poisoned"] = True
            (state / "down").write_text(str(behaviour.get("down_for", 0)))
        raise RuntimeError(texts[count("failures") % len(texts)]["text"])

    def refuse_while_down():
        if process["is_poisoned"]:
            count("used_after_loss")
        down = int((state / "down").read_text()) if (state / "down").exists() else 0
        if down or process["is_poisoned"]:
            (state / "down").write_text(str(max(0, down - 1)))
            raise RuntimeError(groups["device-lost-init"][0]["text"])

    class Session(ort.InferenceSession):
        def __init__(self, model, options=None, providers=None, **keywords):
            provider, settings = providers[0] if isinstance(providers[0], tuple) else (providers[0], {})
            self.on_gpu, self.shapes, self.maker = provider == gpu, [], threading.get_ident()
            if self.on_gpu:
                refuse_while_down()
                if behaviour.get("dead") in [f"{key}={value}" for key, value in settings.items()]:
                    raise RuntimeError(groups["setup-unsupported"][0]["text"])
                if process.get("is_spoiled"):
                    count("crashes")
                    os.abort()
                process["sessions"] += 1
                options.log_severity_level = 3  # the real log would place every node on the CPU
            data = model if isinstance(model, bytes) else Path(model).read_bytes()
            self.source = model
            counts = [data.count(b'"' + bytes([len(op)]) + op.encode()) for op in behaviour["ops"]]
            is_spared = behaviour.get("spared_by") in [f"{key}={value}" for key, value in settings.items()]
            self.is_faulty = self.on_gpu and all(counts) and counts[0] >= behaviour.get("at_least", 1) and not is_spared
            self.is_faulty = self.is_faulty and len(data) >= behaviour.get("file_size", 0)
            super().__init__(model, options, providers=["CPUExecutionProvider"], **keywords)

        def get_provider_graph_assignment_info(self):
            return []

        def get_providers(self):
            return [gpu] * self.on_gpu + ["CPUExecutionProvider"]

        def runs_beside(self):
            beside = list(process["running"])
            process["running"].append(self)
            time.sleep(0.0002)
            process["running"].remove(self)
            return beside

        def run(self, names, feeds, options=None):
            self.shapes.append([value.shape for value in feeds.values()])
            beside = self.runs_beside() if behaviour.get("when", "").startswith("overlap") else []
            is_due = {
                "overlap": bool(beside),
                "overlap_in_session": self in beside,
                "other_thread": threading.get_ident() != self.maker,
                None: len(self.shapes) == 1,
                "second_run": len(self.shapes) > 1,
                "shape_change": self.shapes[0] != self.shapes[-1],
                "first_session": process["sessions"] == 1,
            }[behaviour.get("when")]
            outputs = super().run(names, feeds)
            if behaviour["does"] == "strict":
                return strictly(self.source, names, feeds) if self.on_gpu else outputs
            if behaviour["does"] == "tf32":
                return in_tf32(self.source, names, feeds) if self.is_faulty else outputs
            is_decoy = self.on_gpu and behaviour.get("decoy") and process["sessions"] > 1
            if is_decoy or (
                self.is_faulty and is_due and random.Random(count("draws")).random() < behaviour.get("rate", 1)
            ):
                if behaviour["does"] == "garbage":
                    return [output + (7 if process["sessions"] == 1 else float("nan")) for output in outputs]
                return [output + 7 for output in outputs] if behaviour["does"] == "wrong" else fail()
            return outputs

    ort.InferenceSession = Session
    ort.get_available_providers = lambda: [gpu, "CPUExecutionProvider"]


if "GPU_DOUBLE" in os.environ and "bisect_ort" not in sys.orig_argv:
    install(json.loads(os.environ["GPU_DOUBLE"]))
