"""Prequential evaluation: each event is tested, and then learned."""
