from bisect_ort.graph.index import Index
from build_samples import parse


def test_the_frugal_order_uses_each_value_up_before_it_makes_the_next():
    made = "\n".join(f"wide{n} = Sin(x)" for n in range(80))
    summed = "\n".join(f"sum{n + 1} = Add(sum{n}, wide{n})" for n in range(80))
    index = Index(parse(f"g (float[4] x) => (float[4] sum80) {{ {made}\n sum0 = Neg(x)\n {summed} }}").graph)
    alive = most = 0
    for position in index.prefix_order:
        alive += {"Sin": 1, "Add": -1, "Neg": 0}[index.nodes[position].op_type]
        most = max(most, alive)
    assert most == 1
