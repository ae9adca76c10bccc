"""The typed plan of a rule: a graph of immutable nodes, relational and tensor.

A relational node gives row numbers and moves no data. A column node gives one column. So a join is
a choice of rows on each side, through which each column is gathered when it is read.
"""
