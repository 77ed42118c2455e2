"""A real SuperLink and five SuperNodes. It takes minutes, so pytest runs it only by name."""

import runpy
import time
from contextlib import closing, suppress
from glob import glob
from pathlib import Path

import numpy as np

import fastlrmr as lr

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/flower/run_local.py"
KILLED_SITE = 1
TIMEOUT = 900  # seconds, for the whole test


def list_processes_in(directory):
    """Return the IDs of the processes whose working directory is `directory`, on Linux."""
    links = glob("/proc/[0-9]*/cwd")
    return [link.split("/")[2] for link in links if is_same_directory(link, directory)]


def is_same_directory(link, directory):
    with suppress(OSError):
        return directory.samefile(link)


def test_a_corrupt_site_and_a_killed_site_cost_only_their_data(tmp_path):
    example, deadline = runpy.run_path(str(EXAMPLE_PATH)), time.monotonic() + TIMEOUT
    problem, shards = example["create_shards"]()
    lost_sites = KILLED_SITE, example["CORRUPT_SITE"]
    expected = lr.recover([shard for site, shard in enumerate(shards) if site not in lost_sites])
    checkpoint = tmp_path / "result.npz.checkpoint"
    with closing(example["LocalFederation"](tmp_path)) as federation:
        federation.start(shards)
        run = federation.start_run("timeout=30.0")
        # The first round's replies are the first that make the checkpoint this large.
        while not (checkpoint.exists() and checkpoint.stat().st_size > 20_000):
            assert run.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.2)
        example["kill_process_group"](federation.sites[KILLED_SITE])
        run.wait(deadline - time.monotonic())
    while process_ids := list_processes_in(tmp_path):
        assert time.monotonic() < deadline, process_ids
        time.sleep(0.2)
    with np.load(tmp_path / "result.npz") as result:
        errors = problem.error(result["U"] @ result["B"]), problem.error(expected.X)
        print("errors over Flower and in one process:", *errors)
        assert result["converged"]
        assert result["suspects"].tolist() == [example["CORRUPT_SITE"]]
    assert abs(errors[0] / errors[1] - 1) < 0.1
    assert not checkpoint.exists()
