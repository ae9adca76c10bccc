"""Ways to minimise a deviance. Each reaches the data through `Problem.sum` alone."""
