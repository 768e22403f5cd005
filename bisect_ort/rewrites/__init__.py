"""The rewrites, with a file for each family. Importing a family lists its rewrites, so the plainest come first."""

# isort: skip_file
# ruff: noqa: F401
from bisect_ort.rewrites import plain, windows, rank, widen, fusions, mends, element_types
from bisect_ort.rewrites import formulas, norms, attention, quantizers, products, pools, resize, decompose
from bisect_ort.rewrites import sampling, transforms, empties, alignment, control_flow, constants, chains
from bisect_ort.rewrites import optional, elements, integers, recurrent, retired, many_axes, containers, regions
