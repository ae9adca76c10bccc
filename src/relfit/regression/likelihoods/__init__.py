"""Families, links, and the response that a family takes."""
