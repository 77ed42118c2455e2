"""Write Byzantine-resilient AltGDmin on a `NodeGroup`, and compare it with the built-in methods."""

import argparse
import itertools

import numpy as np
from matplotlib.figure import Figure

import fastlrmr as lr


def solve_altgdmin(group, rank, *, adversary, callback, seed):
    """The algorithm of arXiv:2309.14512, for a row split of a standard Gaussian A."""
    rng = np.random.default_rng(seed)
    bases = group.compute_spectral_bases(rank)
    U = lr.subspace_median(adversary.corrupt_messages(bases, kind="basis", round_index=0, rng=rng))
    norms = np.linalg.norm(group.fit_coefficients(U), 2, axis=(1, 2))
    step_size = 0.5 / np.sort(norms)[group.node_count // 2] ** 2
    row_counts = group.measurement_counts[:, None, None] / group.q
    for round_index in itertools.count(1):
        gradients = group.compute_gradients(U) / row_counts
        if callback(U):
            break
        sent = adversary.corrupt_messages(gradients, round_index=round_index, rng=rng, basis=U)
        median = lr.geometric_median(sent.reshape(group.node_count, -1))
        U = np.linalg.qr(U - step_size * median.reshape(U.shape)).Q
    return U, np.median(group.fit_coefficients(U), axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="published_algorithm.png")
    parser.add_argument("--quick", action="store_true", help="run one short trial of each solver")
    arguments = parser.parse_args()
    trial_count, round_count = (1, 3) if arguments.quick else (10, 50)
    grid = {"n": 100, "q": 100, "rank": 2, "m": 150, "nodes": 6, "attack": "reverse_gradient"}
    grid |= {"rounds": round_count}
    solvers = [
        {"solver": {"this example": solve_altgdmin, "the default method": None}},
        {"solver": {'method="altgdmin"': None}, "method": "altgdmin"},
    ]
    table = lr.simulation.run([grid | solver for solver in solvers], trial_count, trace=True)
    ax = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    lr.plot.metric(lr.simulation.by_round(table), "round", "distance", by="solver", ax=ax)
    ax.lines[-1].set_linestyle("--")
    ax.legend()
    ax.set(title="1 of 6 nodes reverses the gradient", ylabel="subspace distance")
    ax.figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
