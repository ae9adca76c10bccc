"""Writes training.json with PyTorch: python tests/reference/training.py

It has the twins' losses in examples/torch_twins.py, at small sizes and in 64-bit floats.
"""

import json
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS = 12
SIZES = {
    "graph_network": {"nodes": 120, "degree": 6, "widths": [5, 6, 4, 3]},
    "factorization_machine": {"ratings": 300, "users": 20, "items": 15, "factors": 3, "batches": 3},
    "transformer": {"batches": 2, "batch": 3, "length": 5, "width": 8, "heads": 2, "layers": 2},
}

if __name__ == "__main__":
    problem = runpy.run_path(str(EXAMPLES / "training.py"))["problem"]
    twins = runpy.run_path(str(EXAMPLES / "torch_twins.py"))
    cases = {
        name: {"sizes": sizes, "losses": [*twins[name](*problem(name, float, **sizes), STEPS)]}
        for name, sizes in SIZES.items()
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(cases, indent=1) + "\n")
