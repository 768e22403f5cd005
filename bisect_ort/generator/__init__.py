"""Seeded random models of one node or a short chain. Importing a family's file lists its makers."""

from bisect_ort.generator import (  # noqa: F401
    attention,
    chains,
    elementwise,
    images,
    moving,
    norms,
    products,
    quantized,
    reducing,
    repaired,
    signals,
    windows,
)
from bisect_ort.generator.cases import random_case
from bisect_ort.generator.draw import MAKERS

__all__ = ["MAKERS", "random_case"]
