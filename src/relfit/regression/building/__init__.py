"""Change a fitted model's terms: `update`, `drop1`, `add1` and `step`."""
