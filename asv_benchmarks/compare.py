"""Benchmark two commits offline, and exit with 1 if the second is slower or larger.

    python asv_benchmarks/compare.py main HEAD

Both are built with the packages of this environment, and timed by this checkout's benchmarks.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def run(*command, **environment):
    options = {"cwd": HERE, "env": os.environ | environment, "text": True}
    return subprocess.check_output([str(part) for part in command], **options)


def asv(*arguments, **environment):
    return run(sys.executable, "-m", "asv", *arguments, **environment)


def benchmark(revision, pattern):
    """Build a commit apart from the checkout, time it, and return its hash."""
    commit = run("git", "rev-parse", "--verify", f"{revision}^{{commit}}").strip()
    print(f"Timing {revision} ({commit[:8]})", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "source")
        site = Path(directory, "site")
        run("git", "clone", "--quiet", "--no-checkout", HERE.parent, source)
        run("git", "-C", source, "checkout", "--quiet", "--detach", commit)
        offline = "--no-index", "--no-deps", "--no-build-isolation"
        run(sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, source)
        selection = "--python=same", "--set-commit-hash", commit, "--bench", pattern
        asv("run", *selection, ASV_PYTHONPATH=str(site))
    return commit


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("base")
    parser.add_argument("head")
    parser.add_argument("--bench", default=r"solver\.Solve\.(time_|track_passes)", help="a regex")
    parser.add_argument("--factor", default="1.3", help="the ratio that counts as a regression")
    arguments = parser.parse_args()
    asv("machine", "--yes")
    commits = [benchmark(name, arguments.bench) for name in (arguments.base, arguments.head)]
    table = asv("compare", "--factor", arguments.factor, *commits)
    print(table)
    # asv marks a worse result with + and a new failure with !, but always exits with 0.
    return any(line.lstrip("| ").startswith(("+ ", "! ")) for line in table.splitlines())


if __name__ == "__main__":
    sys.exit(main())
