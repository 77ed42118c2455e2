"""The algorithms in the examples do what the manual says."""

import runpy
from pathlib import Path

import pytest

import fastlrmr as lr

EXAMPLES = Path(__file__).parent.parent / "examples"


def reverse_gradients(view):
    return lr.attacks.ReverseGradient()(view) if view.kind == "gradient" else view.own


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("attackers", [[], [0, 1]])
def test_the_published_algorithm_matches_altgdmin_round_by_round(attackers, dtype):
    solve_altgdmin = runpy.run_path(str(EXAMPLES / "published_algorithm.py"))["solve_altgdmin"]
    p = lr.make_problem(n=40, q=60, rank=2, m=123, dtype=dtype)
    adversary = lr.Adversary(reverse_gradients, attackers)
    bases, records = [], []

    def record_basis(U):
        bases.append(U)
        return len(bases) == 15

    group = lr.NodeGroup(p.A, p.Y, nodes=6)
    solve_altgdmin(group, 2, adversary=adversary, callback=record_basis, seed=0)
    options = {"init": bases[0], "adversary": adversary, "callback": records.append, "max_iter": 15}
    with pytest.warns(lr.ConvergenceWarning, match="max_iter"):
        lr.recover(p.A, p.Y, 2, nodes=6, method="altgdmin", **options)
    for U, record in zip(bases, records, strict=True):
        assert lr.subspace_distance(U, record.U) < 1e-9
    assert lr.subspace_distance(bases[-1], p.U) < lr.subspace_distance(bases[0], p.U) / 10


@pytest.mark.parametrize("attack", ["decoy", "nan"])
def test_the_serverless_algorithm_converges_under_attack(attack):
    example = runpy.run_path(str(EXAMPLES / "serverless_graph.py"))
    assert example["measure_distances"](lr.Adversary(attack, example["ATTACKERS"]))[-1] < 1e-9
