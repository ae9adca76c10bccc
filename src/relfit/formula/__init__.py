"""R's formulas: text → syntax → terms → variables → design → blocks."""

from relfit.formula.blocks import Block, BlockLayout, Slot
from relfit.formula.coding import Term
from relfit.formula.design import Design, Response
from relfit.formula.frame import ModelFrame, learn, open_for, place
from relfit.formula.spec import ModelSpec
from relfit.formula.transform import ModelMatrix, RFormula, model_matrix

__all__ = [
    "Block",
    "BlockLayout",
    "Design",
    "ModelFrame",
    "ModelMatrix",
    "ModelSpec",
    "RFormula",
    "Response",
    "Slot",
    "Term",
    "learn",
    "model_matrix",
    "open_for",
    "place",
]
