"""Summaries and plots of a fit."""
