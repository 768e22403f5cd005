from bisect_ort.examine.parts import run_parts
from in_memory import case_of, chain


def operators_unless_cosh(packs):
    def read(pack):
        packs.append(pack.node_count)
        return None if "Cosh" in pack.operators else [(node.output[0], node.op_type) for node in pack.model.graph.node]

    return read


def test_parts_share_one_run_and_keep_their_own_names():
    parts, packs = [case_of(chain(operator)) for operator in ("Sin", "Neg", "Abs")], []
    assert run_parts(parts, operators_unless_cosh(packs)) == [[("v1", "Sin")], [("v1", "Neg")], [("v1", "Abs")]]
    assert packs == [3]


def test_a_part_that_fails_costs_the_others_nothing():
    parts = [case_of(chain(operator)) for operator in ("Sin", "Cosh", "Abs")]
    assert run_parts(parts, operators_unless_cosh([])) == [[("v1", "Sin")], None, [("v1", "Abs")]]
