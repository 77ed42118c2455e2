"""fastlrmr.flower, over an in-memory `Grid`."""

import threading
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, RecordDict
from memory_grid import Killed, MemoryGrid

import fastlrmr as lr
from fastlrmr._cli import main
from fastlrmr._protocol.messages import FactorRequest
from fastlrmr._protocol.serialization import decode_request
from fastlrmr.flower._wire import decode_content, encode_content

P = lr.make_problem(30, 100, 2, 100, noise=0.05, seed=1)


def create_shards(p=P, split="rows"):
    if split == "rows":
        return [(p.A[:, site::5].copy(), p.Y[site::5].copy()) for site in range(5)]
    return [(p.A[site::5].copy(), p.Y[:, site::5].copy()) for site in range(5)]


def compute_error(X, expected=P.X):
    return np.linalg.norm(X - expected) / np.linalg.norm(expected)


def assert_as_accurate_as(result, shards):
    assert result["converged"]
    assert compute_error(result["X"]) < 1.1 * compute_error(lr.recover(shards).X)


def intercept_site(address, first_count, action):
    """Call `action` for one site's messages, from its `first_count`-th on."""

    def intercept(grid, own_address, message, get_reply):
        if own_address == address and grid.message_counts[address] >= first_count:
            return action(grid, message, get_reply)
        return get_reply()

    return intercept


def kill_server(*_):
    raise Killed


def test_a_row_split_takes_few_exchanges_and_writes_the_file_of_the_command_line(tmp_path):
    shards = create_shards()
    shards[3][1][:] *= -1
    grid = MemoryGrid(tmp_path, shards)
    result = grid.run_server()
    assert_as_accurate_as(result, shards[:3] + shards[4:])
    assert result["suspects"].tolist() == [3]
    assert max(grid.message_counts.values()) <= 25
    assert not list(tmp_path.glob("site*")) + list(tmp_path.glob("*.checkpoint"))
    np.savez(tmp_path / "in.npz", A=P.A, Y=P.Y)
    main(["recover", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")])
    assert result.keys() == grid.read_result("out").keys()


def test_a_large_shard_is_read_in_full_batches(tmp_path):
    sizes = []

    def record_size(grid, message, get_reply):
        request = decode_request(decode_content(message)["request"])
        sizes.append(getattr(getattr(request, "batch", None), "size", 0))
        return get_reply()

    p = lr.make_problem(100, 400, 2, 100, noise=0.05)
    MemoryGrid(tmp_path, create_shards(p), intercept_site(100, 1, record_size)).run_server()
    assert set(sizes) == {0}


def test_under_a_column_split_each_site_writes_its_own_b(tmp_path):
    shards = create_shards(split="columns")
    own = lr.make_problem(30, 20, 1, 100, seed=2).X
    shards[4][1][:] += np.einsum("kmn,nk->mk", shards[4][0], own)  # a node-local subspace
    grid = MemoryGrid(tmp_path, shards)
    assert grid.run_server(split="columns")["B"].shape == (2, 0)
    for site in range(5):
        expected = P.X[:, site::5] + own * (site == 4)
        assert compute_error(grid.read_result(f"site{site}")["X"], expected) < 0.03


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ({"dtype": np.complex64}, {}),
        ({"magnitudes": True}, {"magnitudes": True}),
        ({}, {"method": "altgdmin", "rank": 2}),
        ({}, {"participation": 0.7, "adversary": lr.Adversary("reverse_gradient", [1])}),
    ],
    ids=str,
)
def test_options_and_types_of_data(tmp_path, problem, options):
    p = lr.make_problem(20, 60, 2, 150, **problem)
    result = MemoryGrid(tmp_path, create_shards(p)).run_server(**options)
    assert (result["status"], result["X"].dtype) == ("exact", p.X.dtype)
    assert p.error(result["X"]) < 1e-4


def test_a_server_can_run_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=MemoryGrid(tmp_path, create_shards()).run_server)
    thread.start()
    thread.join()
    assert (tmp_path / "result.npz").exists()


# Completion.

X_FULL = lr.make_problem(30, 200, 2, 1).X
M = np.where(np.random.default_rng(0).random(X_FULL.shape) < 0.5, X_FULL, np.nan)
M[3] = np.nan
M[7, ::5] = np.nan  # site 0 has no entry in this row


def test_a_matrix_is_completed(tmp_path):
    grid = MemoryGrid(tmp_path, [M[:, site::5] for site in range(5)])
    with pytest.warns(lr.ConvergenceWarning, match=r"rows \[3\]"):
        result = grid.run_server(task="complete")
    assert (result["U"].shape, result["undetermined_rows"].tolist()) == ((30, 2), [3])
    for site in range(5):
        errors = grid.read_result(f"site{site}")["X"] - X_FULL[:, site::5]
        assert abs(np.delete(errors, 3, axis=0)).max() < 1e-7


def test_a_long_table_is_completed(tmp_path):
    rows, columns = np.nonzero(np.isfinite(M))
    table = pd.DataFrame({"i": [f"r{row:02}" for row in rows], "k": columns, "v": M[rows, columns]})
    grid = MemoryGrid(tmp_path, [table[table.k % 5 == site] for site in range(5)])
    result = grid.run_server(task="complete", row="i", column="k", value="v")
    own = grid.read_result("site0")
    assert result["row_labels"].tolist() == own["row_labels"].tolist() == sorted({*table.i})
    np.testing.assert_allclose(
        own["X"], np.delete(X_FULL, 3, 0)[:, own["column_labels"]], atol=1e-7
    )


# Faults.


def reply_with(content):
    return lambda grid, message, get_reply: Message(content, reply_to=message)


MALFORMED_REPLIES = {
    "empty": reply_with(RecordDict()),
    "arrays": reply_with(RecordDict({"fastlrmr": ArrayRecord([np.ones(3)])})),
    "text": reply_with(RecordDict({"fastlrmr": ConfigRecord({"reply": "x", "index": [1, 2]})})),
    "odd bytes": reply_with(RecordDict({"fastlrmr": ConfigRecord({"reply": b"12345"})})),
    "oversized": reply_with(encode_content(dict.fromkeys(["reply", "handshake"], np.ones(10**6)))),
    "nan": reply_with(encode_content(dict.fromkeys(["index", "error"], np.array([np.nan])))),
    "undecodable": lambda *_: ValueError("Flower cannot inflate the message"),
}


@pytest.mark.parametrize("first_count", [1, 5])
@pytest.mark.parametrize("name", MALFORMED_REPLIES)
def test_a_site_with_malformed_replies_is_a_suspect(tmp_path, name, first_count):
    shards, intercept = create_shards(), intercept_site(102, first_count, MALFORMED_REPLIES[name])
    result = MemoryGrid(tmp_path, shards, intercept).run_server()
    assert result["suspects"].tolist() == [2]
    assert_as_accurate_as(result, shards[:2] + shards[3:])


@pytest.mark.parametrize(
    "change",
    [
        lambda A, Y: (A, Y * np.nan),
        lambda A, Y: (A[..., 1:], Y),
        lambda A, Y: (A, Y.T),
        lambda A, Y: (A, Y + 0j),
        lambda A, Y: (A, Y.iloc[:, ::-1]),
        lambda A, Y: A,
    ],
    ids=["nan", "other n", "transposed", "other type", "reordered labels", "no pair"],
)
def test_a_site_with_bad_input_is_left_out(tmp_path, change):
    shards = create_shards()
    given = [(A, pd.DataFrame(Y)) for A, Y in shards]
    given[0] = change(*given[0])
    result = MemoryGrid(tmp_path, given).run_server()
    assert result["suspects"].tolist() == [0]
    assert_as_accurate_as(result, shards[1:])


def disconnect(grid, message, get_reply):
    del grid.sites[message.metadata.dst_node_id]


@pytest.mark.parametrize(
    "action", [disconnect, lambda *_: None, reply_with(Error(5, "unavailable"))], ids=range(3)
)
def test_a_dead_site_is_absent_and_no_suspect(tmp_path, action):
    shards = create_shards()
    result = MemoryGrid(tmp_path, shards, intercept_site(101, 5, action)).run_server()
    assert result["suspects"].tolist() == []
    assert_as_accurate_as(result, shards[:1] + shards[2:])


@pytest.mark.parametrize("address", [101, 7])
def test_a_restarted_site_gets_its_index_and_its_result(tmp_path, address):
    shards = create_shards(split="columns")

    def intercept(grid, own_address, message, get_reply):
        if (own_address, grid.message_counts[own_address]) == (101, 4):
            grid.add_site(address, shards[1])
            return Message(Error(5, "unavailable"), reply_to=message) if address == 101 else None
        return get_reply()

    grid = MemoryGrid(tmp_path, shards, intercept)
    grid.run_server(split="columns")
    assert compute_error(grid.read_result("site1")["X"], P.X[:, 1::5]) < 0.02


@pytest.mark.parametrize(("row_count", "max_error_ratio"), [(15, 0.95), (40, 1.0), (6, 1.02)])
def test_a_site_of_any_size_can_join_late(tmp_path, row_count, max_error_ratio):
    edges = 0, 15, 30, 45, 60, 60 + row_count
    shards = [(P.A[:, a:b], P.Y[a:b]) for a, b in pairwise(edges)]

    def add_site(grid, message, get_reply):
        grid.add_site(7, shards[4])
        return get_reply()

    grid = MemoryGrid(tmp_path, shards[:4], intercept_site(100, 4, add_site))
    result = grid.run_server()
    assert result["suspects"].tolist() == []
    assert compute_error(result["X"]) < max_error_ratio * compute_error(lr.recover(shards[:4]).X)


def test_a_restarted_site_is_asked_again_after_it_fails_to_load(tmp_path):
    shards = create_shards(split="columns")

    def intercept(grid, address, message, get_reply):
        if (address, grid.message_counts[address]) == (101, 3):
            grid.add_site(7, None)
            return disconnect(grid, message, get_reply)
        if (address, grid.message_counts[address]) == (7, 2):
            grid.add_site(7, shards[1])
        return get_reply()

    grid = MemoryGrid(tmp_path, shards, intercept)
    grid.run_server(split="columns")
    assert compute_error(grid.read_result("site1")["X"], P.X[:, 1::5]) < 0.02


def test_partition_ids_are_the_indices(tmp_path):
    shards, grid = create_shards(), MemoryGrid(tmp_path, [])
    shards[1][1][0, 0] = np.nan
    for index, shard in enumerate(shards):
        grid.add_site(100 - index, shard, **{"partition-id": index})
    assert grid.run_server()["suspects"].tolist() == [1]


def test_too_few_sites_raise_an_error_and_leave_no_result(tmp_path):
    shards = create_shards()
    with pytest.raises(RuntimeError, match="only 2 of node_count=5 sites replied"):
        MemoryGrid(tmp_path, shards[:2]).run_server(timeout=0.01)
    for _, Y in shards[:3]:
        Y[1, 2] = np.nan
    with pytest.raises(RuntimeError, match=r"sites \[0, 1, 2\] are faulty; site 0: Y\[1, 2\]"):
        MemoryGrid(tmp_path, shards).run_server()
    assert not (tmp_path / "result.npz").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"node_count": 0}, "node_count must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"task": "complete", "split": "rows"}, "split, for task='complete'"),
        ({"row": "i", "column": "k", "value": "v"}, "task='complete'"),
        ({"checkpoint": "out.npz"}, "must differ"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        lr.flower.create_server_app(**{"node_count": 3, "output_path": "out.npz"} | options)


# Short blocks.


def record_factors(factors):
    """Collect each width that site 0 sends factors for, and which of its blocks they hold."""

    def action(grid, message, get_reply):
        request, reply = decode_request(decode_content(message)["request"]), get_reply()
        if isinstance(request, FactorRequest) and "reply" in (fields := decode_content(reply)):
            blocks = fields["reply"][: -P.Y.shape[1]].reshape(P.Y.shape[1], -1)
            factors.append((request.model.width, blocks.any(axis=1)))
        return reply

    return intercept_site(100, 1, action)


def test_short_blocks_are_sent_only_after_an_opt_in(tmp_path):
    p, factors = lr.make_problem(10, 100, 2, 15), []
    with pytest.raises(ValueError, match="reveal-short-blocks=true"):
        MemoryGrid(tmp_path, create_shards(p), record_factors(factors)).run_server(rank=2)
    assert all(width + 1 < 3 for width, _ in factors)
    grid = MemoryGrid(tmp_path, create_shards(p), **{"reveal-short-blocks": True})
    assert p.error(grid.run_server(rank=2)["X"]) < 1e-8


def test_blocks_that_only_the_probes_make_short_need_no_opt_in(tmp_path):
    p, factors = lr.make_problem(10, 100, 2, 25, noise=0.01), []
    result = MemoryGrid(tmp_path, create_shards(p), record_factors(factors)).run_server()
    assert p.error(result["X"]) < 1.2 * p.error(lr.recover(create_shards(p)).X)
    assert 3 <= max(width for width, _ in factors) + 1 < 5


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_few_short_blocks_are_left_out_of_the_factors(tmp_path, is_padded):
    p, factors = lr.make_problem(30, 100, 2, 100), []
    shards = create_shards(p)
    A, Y = shards[0]
    A[:10, 3:] = Y[3:, :10] = 0
    if not is_padded:
        row_counts = [3] * 10 + [20] * 90
        shards[0] = tuple(
            [part[:count] for part, count in zip(parts, row_counts, strict=True)]
            for parts in (A, Y.T)
        )
    result = MemoryGrid(tmp_path, shards, record_factors(factors)).run_server()
    assert (result["status"], result["suspects"].tolist()) == ("exact", [])
    assert {tuple(mask) for _, mask in factors} == {(False,) * 10 + (True,) * 90}


# The checkpoint.

MAGNITUDES = lr.make_problem(20, 60, 2, 40, noise=0.02, magnitudes=True)
RESUMED_SOLVES = {
    "rows": (create_shards(), {}),
    "columns": (create_shards(split="columns"), {"split": "columns"}),
    "magnitudes": (create_shards(MAGNITUDES, "columns"), {"split": "columns", "magnitudes": True}),
    "completion": ([M[4:, site::5] for site in range(5)], {"task": "complete"}),
}


def kill_in_mid_solve(directory, shards, count=7, **options):
    with pytest.raises(Killed):
        MemoryGrid(directory, shards, intercept_site(102, count, kill_server)).run_server(**options)


@pytest.mark.parametrize("name", RESUMED_SOLVES)
def test_a_restarted_server_gives_the_same_bits(tmp_path, name):
    shards, options = RESUMED_SOLVES[name]
    file_name = "result" if name == "rows" else "site1"
    grid = MemoryGrid(tmp_path, shards)
    grid.run_server(**options)
    expected, total_count = grid.read_result(file_name), grid.message_counts[102]
    for count in (7, total_count):
        kill_in_mid_solve(tmp_path, shards, count, **options)
        (tmp_path / f"{file_name}.npz").unlink()
        grid = MemoryGrid(tmp_path, shards[::-1])  # under other addresses
        grid.run_server(**options)
        np.testing.assert_equal(grid.read_result(file_name), expected)
        assert grid.message_counts[102] <= total_count - count + 3


def test_a_solve_with_no_seed_resumes_without_a_site_that_died(tmp_path):
    shards = create_shards()
    kill_in_mid_solve(tmp_path, shards, seed=None)
    assert_as_accurate_as(MemoryGrid(tmp_path, shards[1:]).run_server(seed=None), shards[1:])


def test_a_run_that_is_refused_at_the_start_does_not_block_the_next(tmp_path):
    with pytest.raises(ValueError, match="rank must be at most"):
        MemoryGrid(tmp_path, create_shards()).run_server(rank=50, seed=1)
    assert MemoryGrid(tmp_path, create_shards()).run_server()["converged"]


@pytest.mark.parametrize("change", ["rank", "seed", "node_count", "A", "Y"])
def test_the_checkpoint_of_another_solve_is_refused_and_kept(tmp_path, change):
    shards, path = create_shards(), tmp_path / "result.npz.checkpoint"
    kill_in_mid_solve(tmp_path, shards)
    content = path.read_bytes()
    options = {} if change in "AY" else {change: 4}
    if not options:
        shards[2]["AY".index(change)][:] *= 2
    with pytest.raises(ValueError, match="belongs to another solve"):
        MemoryGrid(tmp_path, shards).run_server(**options)
    assert path.read_bytes() == content
