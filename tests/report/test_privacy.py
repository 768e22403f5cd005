import getpass
import socket

from bisect_ort.failure.classify import classify
from bisect_ort.failure.signature import signature_of
from bisect_ort.report.privacy import scrubbed


def test_paths_and_the_user_name_are_scrubbed():
    assert (
        scrubbed(r"C:\Users\A B\ort\conv.cpp(12) and /home/ab/x/model.onnx failed")
        == "conv.cpp(12) and model.onnx failed"
    )
    assert scrubbed(f"built by {getpass.getuser()}.") == "built by user."


def test_host_names_are_neither_published_nor_part_of_a_signature(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-7.example")
    assert scrubbed("GPU=0 ; hostname=zeus ; on lab-7 and LAB-7.example") == "GPU=0 ; hostname=host ; on host and host"
    failure = classify("CUDNN failure 9: not supported ; GPU=0 ; hostname=zeus ; expr=run(x);", "run")
    assert signature_of(failure).words == ("CUDNN", "failure", "not", "supported", "GPU")
