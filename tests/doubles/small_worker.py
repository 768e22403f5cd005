"""A second worker, written from `docs/protocol.md` alone: `small_worker.py REPLIES GREETING`.

It runs ONNX Runtime's CPU provider with its default settings, on numeric tensors. GREETING is a JSON file of fields to
greet with, so that a test can choose the capabilities.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort


def reply(**fields):
    with Path(sys.argv[1]).open("a") as replies:
        replies.write(json.dumps(fields) + "\n")


def read(path):
    header, _, data = Path(path).read_bytes().partition(b"\n")
    header = json.loads(header)
    return np.frombuffer(data, header["dtype"]).reshape(header["shape"])


def write(path, array):
    header = json.dumps({"dtype": array.dtype.name, "shape": array.shape})
    Path(path).write_bytes(header.encode() + b"\n" + array.tobytes())
    return path


def serve(job):
    reply(activity="create")
    session = ort.InferenceSession(job["model"], providers=["CPUExecutionProvider"])
    reply(activity="run")
    saved = []
    for number, files in enumerate(job["runs"]):
        arrays = session.run(None, {name: read(path) for name, path in files.items()})
        if prefix := job["outputs"]:
            named = enumerate(zip(session.get_outputs(), arrays, strict=True))
            saved.append({output.name: write(f"{prefix}-{number}-{at}", array) for at, (output, array) in named})
    return saved


greeting = {"protocol": 1, "version": ort.__version__, "providers": ["CPUExecutionProvider"]}
reply(ready=greeting | json.loads(Path(sys.argv[2]).read_text()))
for line in sys.stdin.buffer:
    job = json.loads(line)
    with Path(f"{sys.argv[2]}.jobs").open("ab") as seen:  # for the test to look at
        seen.write(line)
    try:
        reply(outputs=serve(job))
    except Exception as error:
        reply(error=str(error))
