"""Algorithms that minimise a deviance, by passes over the rows of a `FitProblem`."""
