"""Runs a plan a frame at a time, or explains it."""
