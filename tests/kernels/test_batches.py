import numpy as np
import pytest

from fastlrmr._kernels.round.batches import count_batch_rows, sample_rows, select_batch

BOUNDS = np.array([0, 1, 31, 40, 140])


@pytest.mark.parametrize("total", [1, 2, 30, 64, 601])
def test_batches_cover_every_column_once_and_leave_no_large_gap(total):
    count = total // 6 + 1
    bounds = np.array([0, total])
    batches = [select_batch(bounds, first, count, total)[0] for first in range(0, total, count)]
    assert sorted(np.concatenate(batches)[:total]) == list(range(total))
    assert np.diff([*np.sort(batches[0]), total]).max() <= 4 * total / count


def test_each_node_gives_the_same_part_of_its_own_blocks():
    picks, bounds = select_batch(BOUNDS, 17, 20, 100)
    assert np.diff(bounds).tolist() == [1, 6, 2, 20]
    assert len(set(picks)) == len(picks)
    assert (np.searchsorted(BOUNDS, picks, "right") - 1 == np.arange(4).repeat([1, 6, 2, 20])).all()
    row_counts = np.arange(140)
    expected = np.maximum(np.add.reduceat(row_counts[picks], bounds[:-1]), 1)
    assert count_batch_rows(row_counts, picks, bounds).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_sample_has_adjacent_pairs_and_then_the_largest_y(dtype):
    y = np.random.default_rng(0).standard_normal((140, 3)).astype(dtype)
    starts = 3 * np.arange(140)
    sample = sample_rows(y.ravel(), starts, np.full(140, 3), BOUNDS, 8)
    blocks, rows = (indices.reshape(4, 9) for indices in sample)
    assert (np.searchsorted(BOUNDS, blocks, "right") - 1 == np.arange(4)[:, None]).all()
    assert (blocks[:, :-1:2] == blocks[:, 1::2]).all()
    assert ((rows[:, :-1:2] + 1) % 3 == rows[:, 1::2]).all()
    assert np.diff(blocks[3, :-1:2]).min() >= 100 / 8
    expected = np.maximum.reduceat(abs(y).max(axis=1), BOUNDS[:-1])
    assert (abs(y[blocks[:, -1], rows[:, -1]]) == expected).all()
