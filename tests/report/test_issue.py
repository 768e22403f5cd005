import re
from pathlib import Path

from bisect_ort.runtime.providers import PROVIDERS
from in_memory import MemoryRunner, chain, error, run_in_memory


def test_the_issue_names_a_provider_only_as_the_form_does():
    in_the_form = {
        "Default CPU",
        "CoreML",
        "CUDA",
        "DirectML",
        "oneDNN",
        "OpenVINO",
        "TensorRT",
        "MIGraphX",
        "Vitis AI",
    }
    assert {provider.in_issue_form for provider in PROVIDERS} == {*in_the_form, None}
    run_in_memory(chain("Neg", "Cosh"), MemoryRunner(lambda case, trial: error() if "Cosh" in case.operators else None))
    fields = dict(re.findall(r"### (Execution.*)\n\n(.*)", Path("out/issue.md").read_text(encoding="utf-8")))
    assert fields == {"Execution Provider": "Other / Unknown", "Execution Provider Library Version": "Imaginary"}
