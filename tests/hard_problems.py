"""Problems of the random sweep that a solver has converged on with a wrong X.

They are stored as arrays, since NumPy's random streams and LAPACK's rounding differ between
versions, and a failure can depend on the last digit. Each file holds `random_problems.draw(seed)`.
"""

import json
from pathlib import Path

import numpy as np
from benchmarks.random_problems import Case

import fastlrmr as lr

DATA_DIRECTORY = Path(__file__).parent / "hard_problem_data"
HARD_SEEDS = (1175, 6732, 7056, 1000634, 3000354, 3002423)


def load_hard_case(seed):
    """Return the stored `Case` of a seed in `HARD_SEEDS`, for `evaluate_case`."""
    with np.load(DATA_DIRECTORY / f"{seed}.npz") as stored:
        arrays = {name: stored[name] for name in ("A", "Y", "U", "B", "honest")}
        name = stored["name"].item()
        options = json.loads(stored["options"].item())
    if "adversary" in options:
        options["adversary"] = lr.Adversary(**options["adversary"])
    return Case(name=name, options=options, **arrays)
