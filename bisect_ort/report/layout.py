"""Places a sketch's boxes in layers, with grandalf."""

from dataclasses import dataclass, field

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout

from bisect_ort.report.sketch import Box, Sketch

LETTER_WIDTH, LINE_HEIGHT, PADDING, GAP = 7.3, 16, 10, 30
Point = tuple[float, float]


@dataclass
class Placed:
    box: Box
    w: float
    h: float
    xy: Point = (0, 0)  # its centre; grandalf sets it


@dataclass
class _Route:
    points: list[Point] = field(default_factory=list)

    def setpath(self, points: list[Point]) -> None:
        self.points = points


@dataclass
class Picture:
    boxes: list[Placed]
    paths: list[str]
    width: float
    height: float


def _width(line: str) -> float:
    return LETTER_WIDTH * sum(1 if letter.isascii() else 2 for letter in line)


def lay_out(sketch: Sketch) -> Picture:
    boxes = [
        Placed(b, max(map(_width, b.lines), default=0) + 2 * PADDING, len(b.lines) * LINE_HEIGHT + PADDING)
        for b in sketch.boxes
    ]
    vertices = [Vertex(number) for number in range(len(boxes))]
    edges = [Edge(vertices[source], vertices[destination]) for source, destination in sketch.arrows]
    for vertex, box in zip(vertices, boxes, strict=True):
        vertex.view = box
    for edge in edges:
        edge.view = _Route()
    paths, left, height = [], float(PADDING), 0.0
    for component in Graph(vertices, edges).C:
        layout = SugiyamaLayout(component)
        layout.xspace = layout.yspace = GAP
        layout.init_all()
        layout.draw()
        own = [vertex.view for vertex in component.sV]
        bends = [point for edge in component.sE for point in edge.view.points]
        shift = left - min([box.xy[0] - box.w / 2 for box in own] + [x for x, _ in bends])
        for box in own:
            box.xy = (box.xy[0] + shift, box.xy[1] + PADDING)
        for edge in component.sE:
            paths.append(
                _path(edge.v[0].view, [(x + shift, y + PADDING) for x, y in edge.view.points[1:-1]], edge.v[1].view)
            )
        left = max([box.xy[0] + box.w / 2 for box in own] + [x + shift for x, _ in bends]) + GAP
        height = max(height, *(box.xy[1] + box.h / 2 for box in own))
    return Picture(boxes, paths, left - GAP + PADDING, height + PADDING)


def _path(source: Placed, bends: list[Point], destination: Placed) -> str:
    start, end = (source.xy[0], source.xy[1] + source.h / 2), (destination.xy[0], destination.xy[1] - destination.h / 2)
    steps = [f"M{start[0]:.0f},{start[1]:.0f}"]
    for (x0, y0), (x1, y1) in zip([start, *bends], [*bends, end], strict=True):
        middle = (y0 + y1) / 2
        steps.append(f"C{x0:.0f},{middle:.0f} {x1:.0f},{middle:.0f} {x1:.0f},{y1:.0f}")
    return " ".join(steps)
