"""The repro shows the user's bug and no other, is as small as it can be, and is named as the user's model has it."""

from pathlib import Path

from helpers import on_release, reduce, with_functions


@on_release("1.32.0")
def test_a_fault_in_a_function_in_a_branch_loses_both_and_keeps_its_names():
    model = with_functions(
        """g (bool go, int32[2,2] X) => (float[4] Y) <float s = {0.5}, int32 z = {0}, int64[1] t = {4}> {
            Y = If(go) <then_branch = a () => (float[4] p) { [unpack] p = local.Unpack(X, s, z, t) },
                else_branch = b () => (float[4] q) { q = Constant<value = float[4] {1, 2, 3, 4}>() }> }""",
        "Unpack (x, s, z, t) => (y) { [real] d = DequantizeLinear(x, s, z)\n [flat] r = Reshape(d, t)\n y = Sin(r) }",
    )
    result = reduce(model, diagnose=False)
    assert result.faults[0].operators == ["DequantizeLinear", "Reshape"]
    assert "Reshape 'flat' in the function 'Unpack', called by Unpack 'unpack'" in result.summary


@on_release("1.32.0", "1.24.4")
def test_all_finds_two_faults_in_one_function():
    model = with_functions(
        "g (float[4] X) => (float[4] Y) { Y = local.Both(X) }",
        """Both (X) => (Y) { low = Constant<value = double {0.25}>()\n high = Constant<value = double {1.5}>()
            one = Constant<value = float {1}>()\n four = Constant<value = float {4}>()
            wide = Cast<to=11>(X)\n positive = Relu(wide)\n bounded = Clip(positive, low, high)
            back = Cast<to=1>(bounded)\n bent = Tanh(back)\n same = Cast<to=1>(bent)
            inverse = Div(one, four)\n scaled = Mul(same, inverse)\n Y = Neg(scaled) }""",
    )
    faults = reduce(model, all=True, diagnose=False).faults
    assert sorted(fault.operators for fault in faults) == [["Cast", "Div", "Mul"], ["Relu", "Clip"]]


def test_a_failure_that_needs_its_function_keeps_its_names_and_can_be_anonymized():
    model = with_functions(
        "g (float[2] x) => (float[2] y) { [call] y = local.Secret(x) }",
        "Secret (p) => (q) { [narrow] c = Cast<to=7>(p)\n [mix] q = Add(p, c) }",
    )
    assert "Add 'mix' in the function 'Secret', called by Secret 'call'" in reduce(model, diagnose=False).summary
    assert reduce(model, anonymize=True, diagnose=False, overwrite=True).status == "reduced"
    assert "Secret" not in Path("out/issue.md").read_text("utf-8") + Path("out/repro/repro.json").read_text()
