"""Seeded random models of one node or a short chain. Importing a family's file lists its makers."""

from bisect_ort.generator import (  # noqa: F401
    attention,
    chains,
    containers,
    creating,
    elementwise,
    fusions,
    images,
    moving,
    norms,
    products,
    quantized,
    recurrent,
    reducing,
    signals,
    texts,
    windows,
)
from bisect_ort.generator.cases import random_case
from bisect_ort.generator.draw import MAKERS, PROOF_MAKERS
from bisect_ort.generator.surveyed import LEFT_OUT, survey_case

__all__ = ["LEFT_OUT", "MAKERS", "PROOF_MAKERS", "random_case", "survey_case"]
