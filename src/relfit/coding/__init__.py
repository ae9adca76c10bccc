"""Gradient codes: the sum over all partitions, from the replies of only some workers.

The constructions are those of Raviv, Tamo, Tandon and Dimakis, "Gradient Coding from Cyclic MDS
Codes and Expander Graphs" (2017), and of the earlier work by Tandon et al. that it builds on.
"""

from relfit.coding.code import Code
from relfit.coding.schemes import SCHEMES, make_code

__all__ = ["SCHEMES", "Code", "make_code"]
