"""Compiles each rule for its inputs' types, and runs a plan a frame at a time."""
