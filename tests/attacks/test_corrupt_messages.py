"""An adversary in a user's own loop."""

import numpy as np
import pytest

import fastlrmr as lr

PROTOCOL_ATTACKS = {"last_word", "whisper", "warp", "bias"}  # on other kinds of message


def create_messages(dtype=float):
    parts = np.random.default_rng(0).standard_normal((2, 6, 9, 2))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize("name", lr.attacks.ATTACKS)
def test_a_named_attack_changes_only_its_nodes_in_a_copy(name, dtype):
    messages = create_messages(dtype)
    adversary = lr.Adversary(name, [1, 4])
    changed_nodes = set()
    for kind in ("gradient", "basis"):
        sent = adversary.corrupt_messages(messages, kind=kind, round_index=5, basis=np.eye(9, 2))
        assert sent.dtype == dtype
        assert np.isfinite(sent).all() == (name not in ("nan", "inf"))
        changed_nodes.update(np.nonzero(sent != messages)[0].tolist())
    assert changed_nodes == (set() if name in PROTOCOL_ATTACKS else {1, 4})
    np.testing.assert_array_equal(messages, create_messages(dtype))


def test_the_attack_sees_the_arguments():
    views = []
    messages = create_messages()
    adversary = lr.Adversary(lambda view: views.append(view) or 7, [0])
    options = {"kind": "basis", "round_index": 3, "basis": np.eye(9, 2)}
    sent = adversary.corrupt_messages(messages, aggregator=lambda stack: stack.sum(0), **options)
    (view,) = views
    assert (view.kind, view.round, view.basis.shape) == ("basis", 3, (9, 2))
    assert (sent[0] == 7).all()
    np.testing.assert_array_equal(np.concatenate([view.own, view.honest]), messages)
    np.testing.assert_allclose(view.aggregate(np.ones((9, 2))), 1 + messages[1:].sum(0))


def test_redraw_follows_the_generator():
    adversary = lr.Adversary("zero", [0, 1], redraw=True)

    def draw_masks():
        rng = np.random.default_rng(0)
        return np.array([adversary.corrupt_messages(np.ones(6), rng=rng) == 0 for _ in range(20)])

    assert (draw_masks().sum(axis=1) == 2).all()
    assert draw_masks().any(axis=0).all()
    np.testing.assert_array_equal(draw_masks(), draw_masks())


def test_spare_start_returns_an_honest_copy_in_round_zero():
    messages = np.ones(3)
    adversary = lr.Adversary("zero", [0], spare_start=True)
    sent = adversary.corrupt_messages(messages, round_index=0)
    assert sent.tolist() == [1, 1, 1]
    assert not np.shares_memory(sent, messages)
    assert adversary.corrupt_messages(messages, round_index=1).tolist() == [0, 1, 1]


@pytest.mark.parametrize("message", [None, np.ones(5), "text"])
def test_an_unusable_message_is_nan(message):
    sent = lr.Adversary(lambda view: message, [1]).corrupt_messages([[1, 2], [3, 4]])
    np.testing.assert_array_equal(sent, [[1, 2], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("messages", "expected"),
    [(1.0, r"shape \(L, ...\)"), (np.ones((1, 3)), "only 1 node"), (np.ones(2), "one honest")],
)
def test_invalid_messages_are_refused(messages, expected):
    with pytest.raises(ValueError, match=expected):
        lr.Adversary("zero", [0, 1]).corrupt_messages(messages)
