"""Reproduce three published results, and print the published figures beside ours.

1. Error decay under attack, with the geometric median against the mean (Singh and Vaswani).
2. The federated PCA table (Singh and Vaswani, ISIT 2024).
3. The column split with 8 of 20 nodes attacking (Singh, Abbasi and Vaswani, 2025).
"""

import argparse
import warnings

import numpy as np
from matplotlib.figure import Figure

import fastlrmr as lr

PCA_ATTACKS = ("alternating", "ones", "orthogonal")
PUBLISHED_PCA = {  # (method, attack): the figures for the spectra "rank r+1" and "full"
    **{("subspace_median", attack): (0.091, 0.348) for attack in PCA_ATTACKS},
    ("resilient_power", "alternating"): (0.898, 0.972),
    ("resilient_power", "ones"): (0.952, 0.990),
    ("resilient_power", "orthogonal"): (0.208, 0.366),
    ("power", None): (0.050, 0.182),
}


def decay(ax, problem, variants, **options):
    """Plot and print the subspace distance of each variant: label -> (published, its options)."""
    print(f"{'':40}{'published':>12}{'ours':>10}{'rounds':>8}")
    for label, (published, variant) in variants.items():
        distances = trace(problem, **options | variant)
        print(f"{label:40}{published:>12}{distances[-1]:10.1e}{len(distances):8}")
        ax.semilogy(distances, "--" if "collusion" in label else "-", label=label)
    ax.set(xlabel="round", ylabel="subspace distance")
    ax.legend(loc="upper right", fontsize="small")


def trace(problem, **options):
    distances = []
    lr.recover(
        problem.A,
        problem.Y,
        rank=len(problem.B),
        callback=lambda record: distances.append(lr.subspace_distance(problem.U, record.U)),
        **options,
    )
    return distances


def altgdmin(aggregator):
    return {"method": "altgdmin", "aggregator": aggregator, "init": "power"}


def liars(lie, count):
    """The published start is not safe under attack, so only the rounds are attacked."""
    return {"adversary": lr.Adversary(lie, range(count), spare_start=True)}


def row_split(ax, quick):
    n, m = (100, 120) if quick else (600, 198)
    print(f"\nRow split: n = q = {n}, r = 4, m = {m}, 2 of 6 nodes attack")
    variants = {
        "AltGDmin, geometric median": ("tends to 0", altgdmin("geometric_median")),
        "AltGDmin, mean": ("-", altgdmin("mean")),
        "fastlrmr's default": ("-", {}),
    }
    options = {"nodes": 6, "tol": 1e-14, "max_iter": 300, **liars("reverse_gradient", 2)}
    decay(ax, lr.make_problem(n, n, 4, m), variants, **options)
    ax.set_title("Row split, 2 of 6 nodes attack")


def column_split(ax, quick):
    """Try two readings of "reverse gradient": -10 times a node's own, or the mean of them all."""
    n, q, rounds = (60, 400, 100) if quick else (1000, 1000, 1500)
    print(f"\nColumn split: n = {n}, q = {q}, r = 3, m = 50, 8 of 20 nodes attack")
    alone, colluding = liars(lambda view: -10 * view.own, 8), liars("reverse_gradient", 8)
    variants = {
        "AltGDmin, geometric median": ("1e-14", altgdmin("geometric_median") | alone),
        "AltGDmin, Krum": ("1e-14", altgdmin("krum") | alone),
        "AltGDmin, coordinate median": ("0.5", altgdmin("coordinate_median") | alone),
        "fastlrmr's default": ("-", alone),
        "AltGDmin, geometric median, collusion": ("-", altgdmin("geometric_median") | colluding),
        "fastlrmr's default, collusion": ("-", colluding),
    }
    options = {"nodes": 20, "split": "columns", "tol": 1e-14, "max_iter": rounds}
    decay(ax, lr.make_problem(n, q, 3, 50), variants, **options)
    if quick:
        print("These sizes are easier than the published ones, and the rounds are cut short.")
    ax.set_title("Column split, 8 of 20 nodes attack")


def pca_distances(n, rank, samples, full, seed):
    """Return each method's distance from the true subspace, on one draw of three shards."""
    rng, rest = np.random.default_rng([seed, full]), np.arange(n - rank)
    eigenvalues = np.r_[[15] * rank, 1 - rest / n if full else rest == 0]
    axes = np.linalg.qr(rng.standard_normal((n, n)))[0]
    shards = rng.standard_normal((3, samples, n)) @ (axes * eigenvalues**0.5).T
    results = {}
    for method, attack in [*PUBLISHED_PCA, *(("auto", attack) for attack in PCA_ATTACKS)]:
        adversary = lr.Adversary(attack, [0]) if attack else None
        results[method, attack] = lr.federated_pca(
            shards, rank, method=method, adversary=adversary, iterations=10, seed=seed
        )
    results["honest nodes pooled", None] = lr.federated_pca([np.vstack(shards[1:])], rank)
    return {key: lr.subspace_distance(axes[:, :rank], result.U) for key, result in results.items()}


def pca_table(quick):
    n, rank, samples, seeds = (200, 12, 120, 2) if quick else (1000, 60, 600, 10)
    print(f"\nFederated PCA: n = {n}, r = {rank}, 1 of 3 nodes attacks, mean of {seeds} seeds")
    print(f"{'':20}{'':12}{'rank r+1':>18}{'full':>18}\n{'':32}" + " published    ours" * 2)
    runs = [[pca_distances(n, rank, samples, full, s) for s in range(seeds)] for full in (0, 1)]
    for method, attack in runs[0][0]:
        row = f"{method:20}{attack or '':12}"
        for published, run in zip(PUBLISHED_PCA.get((method, attack), (0, 0)), runs, strict=True):
            row += f"{published:10.3f}" if published else f"{'-':>10}"
            row += f"{np.mean([distances[method, attack] for distances in run]):8.3f}"
        print(row)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="published_results.png")
    parser.add_argument("--quick", action="store_true", help="use smaller sizes than published")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", lr.ConvergenceWarning)  # the baselines are meant to fail
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    row_split(left, arguments.quick)
    pca_table(arguments.quick)
    column_split(right, arguments.quick)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
