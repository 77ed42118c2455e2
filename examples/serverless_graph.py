"""Run AltGDmin with no server, on a ring of 20 nodes with 6 neighbours each, of which 3 attack.

Each node holds 10 columns, which are too few to determine U. In a round it scores its neighbours'
bases on its own measurements, averages the best with its own, and takes a scaled gradient step.
"""

import argparse
import itertools

import numpy as np
from matplotlib.figure import Figure

import fastlrmr as lr

NODE_COUNT = 20
NEIGHBOURS = (np.arange(NODE_COUNT)[:, None] + [-3, -2, -1, 1, 2, 3]) % NODE_COUNT
ATTACKERS = (0, 1, 2)  # adjacent, so they are half of the neighbours of nodes 3 and 19
TOLERANCE = 1e-10


def average_neighbours(group, U, sent, kept_count):
    """Return each node's mean of its own basis and the `kept_count` that fit its data best."""
    sent = np.linalg.qr(np.where(abs(sent) <= 1, sent, 0)).Q  # no basis has NaN or a larger entry
    residuals = np.column_stack([group.compute_residuals(sent[nodes]) for nodes in NEIGHBOURS.T])
    kept = sent[np.take_along_axis(NEIGHBOURS, residuals.argsort()[:, :kept_count], axis=1)]
    left, _, right = np.linalg.svd(kept.mT.conj() @ U[:, None])  # the Procrustes rotations
    return np.linalg.qr(U + (kept @ left @ right).sum(axis=1)).Q


def apply_local_steps(group, U):
    """Return each node's basis after a scaled gradient step, for a standard Gaussian A."""
    B = np.split(group.fit_coefficients(U), group.column_counts.cumsum()[:-1], axis=1)
    steps = group.compute_gradients(U) @ np.linalg.inv([part @ part.T.conj() for part in B])
    row_counts = group.measurement_counts / group.column_counts
    # The largest curvature is about the Marchenko-Pastur edge. A step of 2 over it is unstable.
    curvatures = row_counts * (1 + np.sqrt(U[0].size / group.measurement_counts)) ** 2
    return np.linalg.qr(U - 1.5 / curvatures[:, None, None] * steps).Q


def iterate_bases(group, rank, adversary, seed, kept_count=3):
    """Yield the (L, n, rank) bases after each round."""
    rng = np.random.default_rng(seed)
    U = group.compute_spectral_bases(rank)
    for round_index in itertools.count(1):
        sent = adversary.corrupt_messages(U, kind="basis", round_index=round_index, rng=rng)
        U = apply_local_steps(group, average_neighbours(group, U, sent, kept_count))
        yield U


def measure_distances(adversary, max_round_count=400, seed=0, kept_count=3):
    """Return the largest subspace distance of an honest node, in each round until `TOLERANCE`."""
    p = lr.make_problem(n=100, q=200, rank=2, m=20, seed=seed)
    group = lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT, split="columns")
    distances = []
    for U in itertools.islice(
        iterate_bases(group, 2, adversary, seed, kept_count), max_round_count
    ):
        honest = np.delete(U, adversary.nodes, axis=0)
        distances.append(np.linalg.norm(honest - p.U @ (p.U.T @ honest), 2, axis=(1, 2)).max())
        if distances[-1] < TOLERANCE:
            break
    return distances


def list_basis_attacks():
    """Return the named attacks that change a message of the kind "basis"."""
    bases = np.linalg.qr(np.random.default_rng(0).standard_normal((NODE_COUNT, 8, 2))).Q
    return [
        name
        for name in lr.attacks.ATTACKS
        if (lr.Adversary(name, ATTACKERS).corrupt_messages(bases, kind="basis") != bases).any()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="serverless_graph.png")
    parser.add_argument("--quick", action="store_true", help="run only three rounds")
    arguments = parser.parse_args()
    max_round_count = 3 if arguments.quick else 400
    attacks = list_basis_attacks()
    ax = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for attack in attacks:
        distances = measure_distances(lr.Adversary(attack, ATTACKERS), max_round_count)
        print(f"{attack}: {distances[-1]:.1e} after {len(distances)} rounds")
        ax.semilogy(range(1, len(distances) + 1), distances, "tab:blue", alpha=0.5, linewidth=1)
    ax.lines[0].set_label(f"best 3 neighbours, {len(attacks)} attacks")
    distances = measure_distances(lr.Adversary("decoy", ATTACKERS), max_round_count, kept_count=6)
    label = 'all 6 neighbours, "decoy"'
    ax.semilogy(range(1, len(distances) + 1), distances, "tab:red", label=label)
    ax.set(xlabel="round", ylabel="largest subspace distance", title="3 of 20 nodes attack")
    ax.legend(loc="upper right", bbox_to_anchor=(1, 0.9))
    ax.figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
