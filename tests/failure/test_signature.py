import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bisect_ort.failure.classify import classify, failure_of
from bisect_ort.failure.codes import explain, name_exit
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.messages import parse_message
from bisect_ort.failure.signature import Signature, signature_of
from bisect_ort.runtime.protocol import Ending
from bisect_ort.runtime.sandbox import readable
from bisect_ort.runtime.worker import message_of
from helpers import ROOT

GROUPS = json.loads((ROOT / "tests" / "data").joinpath("error-messages.json").read_text())["groups"]
OTHER_GROUPS = json.loads(((ROOT / "tests" / "data") / "error-messages-other-providers.json").read_text())["groups"]
OTHER_MESSAGES = [(group, message) for group, messages in OTHER_GROUPS.items() for message in messages]
MESSAGES = [(group, message) for group, messages in GROUPS.items() for message in messages]


def signature(text, stage="run", names=()):
    return signature_of(classify(text, "run" if stage == "run" else "create"), set(names).__contains__)


def died(text, code=0xE0434352):
    return failure_of(Ending("exited", "command", text, code), 60, 2**30)


def uncaught_in_dotnet(text):
    frames = "".join(f"\n   at Microsoft.ML.OnnxRuntime.InferenceSession.Run{n}(RunOptions options)" for n in range(5))
    return (
        f"Loading\nUnhandled exception. Microsoft.ML.OnnxRuntime.OnnxRuntimeException: [ErrorCode:Fail] {text}{frames}"
    )


pieces = st.sampled_from([piece for _, message in MESSAGES for piece in message["text"].split(" ")])


def test_public_reports_are_the_same_failure_exactly_within_their_groups():
    for (one_group, one), (other_group, other) in itertools.combinations(MESSAGES + OTHER_MESSAGES, 2):
        is_same = signature(one["text"], one["stage"]).matches(signature(other["text"], other["stage"]))
        assert is_same == (one_group == other_group), (one, other)


def test_the_innermost_operator_and_the_hresult_are_found():
    for _, message in MESSAGES:
        cause = parse_message(message["text"])
        assert (cause.op_type, cause.hresult) == (message["op_type"], message["hresult"]), message


def test_a_localized_message_keeps_its_signature():
    english = GROUPS["run-mul-invalid"][0]["text"]
    chinese = english[: english.index("80070057") + 9].encode() + "参数错误。".encode("gbk")
    with pytest.raises(UnicodeDecodeError) as raised:
        chinese.decode()
    assert signature(message_of(raised.value)) == signature(english)


@pytest.mark.parametrize(
    "where",
    [
        "/src/fusion.cc:83 virtual onnxruntime::common::Status onnxruntime::Fuse::Apply(onnxruntime::Graph&) const",
        "E:\\work\\fusion.cc:83 onnxruntime::Fuse<class std::vector>::Apply",
        "fusion.cc:80 Apply",
        "fusion.cc:80 onnxruntime::Fuse::Apply",
    ],
)
def test_the_compiler_does_not_count(where):
    found = signature(f"{where} Unexpected data type")
    assert (found.source, found.words) == ("fusion.cc", ("Unexpected", "data", "type"))


def test_names_shapes_folders_and_lines_do_not_count():
    text = "while running Add node. Name:'{}' Status Message: {}/ops.h:{} Cannot broadcast {} by {}"
    one = signature(text.format("/a/Add", "/src/x", 10, "left", "{2,3}"), names=["left"])
    assert one.matches(signature(text.format("b", "C:\\work", 99, "right", "{7}"), names=["right"]))
    assert not one.matches(signature(text.format("b", "/src/x", 10, "left", "{2}").replace("broadcast", "reshape")))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Exception during initialization: std::bad_alloc", "memory"),
        (GROUPS["out-of-memory"][0]["text"], "memory"),
        ("CUDA failure 700: an illegal memory access was encountered", "device_lost"),
        ("CUDA failure 715: an illegal instruction was encountered ; GPU=0", "device_lost"),
        ("CUDA error cudaErrorHardwareStackError:hardware stack error", "device_lost"),
        ("CUDA failure 717: operation not supported on global/shared address space", "device_lost"),
        ("CUDA failure 214: uncorrectable ECC error encountered", "device_lost"),
        ("CUDA failure 9: invalid configuration argument", "error"),
        ("NPU crashed. SSR detected. Caused QNN graph execute error. Error code: 1007", "device_lost"),
        ("WebGPU device lost (2): vkQueueSubmit failed with VK_ERROR_DEVICE_LOST", "device_lost"),
        ("a.cpp(1) Exception(1) tid(1f) 887A0020 driver error", "device_lost"),
        ("while running Add node. Name:'out of memory' Status Message: bad shape", "error"),
        ("", "error"),
    ],
)
def test_kinds(text, kind):
    assert classify(text, "run").kind == kind


def test_crashes_differ_by_their_code_and_not_by_their_last_words():
    first, second, other = (
        Failure("crash", "run", text, code) for text, code in (("a", "SIGSEGV"), ("b", "SIGSEGV"), ("a", "SIGFPE"))
    )
    assert signature_of(first) == signature_of(second) != signature_of(other)


def test_a_graphs_name_with_spaces_does_not_count_in_a_tensorrt_node():
    text = OTHER_GROUPS["tensorrt-engine-at-run"][0]["text"]
    assert signature(text.replace("torch_jit", "Extracted from {main}")).matches(signature(text))


def test_signatures_as_the_first_release_stored_them_still_match():
    qnn, other = (signature(OTHER_GROUPS[group][0]["text"]) for group in ("qnn-6001", "qnn-1100"))
    words = ("QNN", "graph", "execute", "error", "Error", "code")
    assert Signature("error", "run", op_type="QNN", words=words).matches(qnn)
    assert not qnn.matches(other)
    coreml = signature(OTHER_GROUPS["coreml-prediction"][1]["text"])
    assert replace(coreml, op_type="12615810092392341640_CoreML", marks=None).matches(coreml)
    words = ("CUDA", "failure", "an", "illegal", "instruction", "was", "encountered", "GPU")
    sticky = signature("CUDA failure 715: an illegal instruction was encountered ; GPU=0 ; hostname=a")
    assert Signature("error", "run", op_type="Conv", words=words).matches(sticky)
    assert not Signature("error", "run", op_type="Conv", words=words[:2]).matches(sticky)


def test_an_exception_that_nothing_caught_is_judged_by_the_runtimes_text():
    assert died(uncaught_in_dotnet(GROUPS["device-lost-run"][0]["text"])).kind == "device_lost"
    text = "Non-zero status code returned while running Gather node. Name:'g' Status Message: index out of bounds"
    in_cpp = f"terminate called after throwing an instance of 'Ort::Exception'\n  what():  {text}"
    for failure in (died(uncaught_in_dotnet(text)), died(in_cpp)):
        assert signature_of(failure).matches(signature(text))
        assert "Run0" not in failure.message
        assert Signature("crash", "run", code="E0434352").matches(signature_of(failure))  # as it used to be stored
    own = died("Unhandled exception. System.IO.FileNotFoundException: no labels\n   at App.Main()")
    assert (own.kind, own.message.splitlines()[-1][-9:]) == ("crash", "no labels")
    assert not signature_of(own).matches(signature_of(died(uncaught_in_dotnet(text))))


def test_windows_exit_codes_are_named_and_explained():
    assert name_exit(3221225477) == ("C0000005", True)
    assert name_exit(3) == ("exit 3", False)
    assert "access violation" in explain("C0000005")


def test_the_native_log_of_windows_is_readable():
    assert readable("\x1b[1;31mE: bad\x1b[m\r\n".encode("utf-16-le") + b"plain \xff") == "E: bad\nplain \ufffd"
    mixed = "é\n".encode() + "[V] Conv (卷积_Ā\u0a00\u0100)\r\n".encode("utf-16-le") + "odd ü".encode()
    assert readable(mixed) == "é\n[V] Conv (卷积_Ā\u0a00\u0100)\nodd ü"


@given(st.lists(pieces | st.text(), max_size=30).map(" ".join))
def test_whatever_the_cause_says_it_is_told_by_its_operator_and_not_by_its_node_or_its_loop(cause):
    def running(op_type, name, inner):
        return f"while running {op_type} node. Name:'{name}' Status Message: {inner}"

    assume("while running" not in cause and classify(cause, "run").kind == "error")
    alone = signature(running("Add", "a", cause))
    assert alone.matches(signature(running("Loop", "outer", running("Add", "/net/b", cause))))
    assert not alone.matches(signature(running("Mul", "a", cause)))


@pytest.mark.parametrize(("stage", "expected"), [("create", False), ("run", True)])
def test_a_slow_compile_is_not_a_lost_gpu(stage, expected):
    assert Failure("hang", stage, "No answer within 5 s.").may_reset_a_gpu == expected
