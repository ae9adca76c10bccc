"""The Python side of the R package in `r/`, which calls it through reticulate."""
