import itertools

from hypothesis import given
from hypothesis import strategies as st

from bisect_ort.report.layout import lay_out
from bisect_ort.report.sketch import Sketch


@given(st.lists(st.text(max_size=30), min_size=2, max_size=12), st.data())
def test_arrows_point_down_and_no_boxes_overlap(texts, data):
    sketch = Sketch()
    for line in texts:
        sketch.add(data.draw(st.sampled_from(["node", "value", "neighbour"])), "box", line)
    for pair in data.draw(st.lists(st.sampled_from(list(itertools.combinations(range(len(texts)), 2))))):
        sketch.link(*pair)
    picture = lay_out(sketch)
    boxes = picture.boxes
    assert all(boxes[upper].top + boxes[upper].height < boxes[lower].top for upper, lower in sketch.arrows)
    assert all(box.width / 2 <= box.centre <= picture.width - box.width / 2 for box in boxes)
    for one, other in itertools.combinations(boxes, 2):
        assert one.top != other.top or abs(one.centre - other.centre) > (one.width + other.width) / 2
