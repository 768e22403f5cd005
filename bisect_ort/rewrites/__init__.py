"""The rewrites, with a file for each family. Importing a family registers it, so the plainest come first here."""

# isort: off
from bisect_ort.rewrites import plain, windows, rank, widen, fusions, mends
from bisect_ort.rewrites import formulas, norms, attention, quantizers, products, resize, decompose
from bisect_ort.rewrites import sampling, transforms, empties, alignment, control_flow, constants
# isort: on

FAMILIES = (
    plain,
    windows,
    rank,
    widen,
    fusions,
    mends,
    formulas,
    norms,
    attention,
    quantizers,
    products,
    resize,
    decompose,
    sampling,
    transforms,
    empties,
    alignment,
    control_flow,
    constants,
)
