import numpy as np
import onnx

from bisect_ort.graph.anonymize import anonymized, remaining_values
from build_samples import parse
from in_process import case_of, needs, record, simplified


def test_functions_are_renamed_and_compute_the_same():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "secret" : 1]>
        g (float[2] x) => (float[2] y) { y = secret.SecretBlock<secret_slope = 0.5>(x) }
        <domain: "secret", opset_import: ["" : 17]>
        SecretBlock <secret_slope> (secret_p) => (q) { q = LeakyRelu<alpha: float = @secret_slope>(secret_p) }""")
    case, _ = anonymized(case_of(model, x=np.float32([-2, 2])), {})
    assert b"secret" not in case.serialized.lower()
    assert [feed.load().tolist() for feed in record(case)[0].values()] == [[-1, 2]]


def test_free_text_in_attributes_is_replaced_or_listed_and_overloads_are_renamed():
    model = parse('g (string[1] s) => (bool[1] y) { y = RegexFullMatch<pattern="secret">(s) }', opset=20)
    case = case_of(model, s=np.array([""], object))
    assert remaining_values(case, in_detail=True)[0] == ["attribute pattern of RegexFullMatch"]
    best = simplified(
        case, lambda case, _: needs("RegexFullMatch")(case, _) and b"pattern" in case.serialized, hides_values=True
    )
    assert b"secret" not in best.serialized
    assert remaining_values(best, in_detail=True)[0] == []

    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 17, "d" : 1]>
        g (float[2] x) => (float[2] y) { y = d.F:secret(x) }
        <domain: "d", overload: "secret", opset_import: ["" : 17]> F (p) => (q) { q = Neg(p) }""")
    hidden, _ = anonymized(case_of(model, x=np.float32([1, 2])), {})
    assert b"secret" not in hidden.serialized
    assert next(iter(record(hidden)[0].values())).load().tolist() == [-1, -2]
