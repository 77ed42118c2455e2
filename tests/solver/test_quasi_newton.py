"""The L-BFGS step, against the two-loop recursion."""

import numpy as np
import pytest

from fastlrmr._base.linalg import gaussian
from fastlrmr._solver.quasi_newton import StepMemory, compute_move, compute_step_size

METRIC = np.array([3.0, 1.0, 0.2])
pytestmark = pytest.mark.parametrize("dtype", [float, complex])


def compute_inner_product(first, second):
    return np.vdot(first * METRIC, second * METRIC).real


def run_two_loop_recursion(moves, gradients):
    """Return the move of Nocedal and Wright's algorithm 7.4. `gradients` has one more entry."""
    dot = compute_inner_product
    pairs = list(zip(moves, np.diff(gradients, axis=0), strict=True))
    step = gradients[-1]
    alphas = []
    for s, y in reversed(pairs):
        alphas.append(dot(s, step) / dot(s, y))
        step = step - alphas[-1] * y
    s, y = pairs[-1]
    step = step * dot(s, y) / dot(y, y)
    for (s, y), alpha in zip(pairs, reversed(alphas), strict=True):
        step = step + s * (alpha - dot(y, step) / dot(s, y))
    return -step


def create_memory(moves, gradients, max_length):
    return StepMemory(np.stack([gradients, moves], axis=1).reshape(-1, 11, 3), max_length)


def draw_matrices(dtype, count):
    return 0.01 * gaussian(np.random.default_rng(0), (count, 11, 3), dtype)


def draw_curvatures():
    return np.random.default_rng(1).uniform(0.3, 1.3, (11, 3))


@pytest.mark.parametrize("memory_size", [1, 3, 10])
def test_the_moves_on_a_quadratic_are_those_of_the_two_loop_recursion(dtype, memory_size):
    error = draw_matrices(dtype, 1)[0]
    curvatures = draw_curvatures()
    memory = StepMemory()
    moves = []
    gradients = []
    for _ in range(8):
        gradients.append(curvatures * error)
        move, memory, _ = compute_move(memory, gradients[-1], METRIC, 1.0, memory_size)
        expected = -gradients[-1]
        if moves:
            expected = run_two_loop_recursion(moves[-memory_size:], gradients[-memory_size - 1 :])
        np.testing.assert_allclose(move, expected, rtol=0, atol=1e-10 * abs(expected).max())
        moves.append(move)
        error = error + move


def test_with_no_memory_the_gradient_shrinks_by_its_variance(dtype):
    gradient = draw_matrices(dtype, 1)[0]
    move, memory, _ = compute_move(StepMemory(), gradient, METRIC, compute_step_size(3.0), 0)
    np.testing.assert_allclose(move, -gradient / 4)
    assert memory.vectors is None


@pytest.mark.parametrize(
    ("step_ratio", "expected"), [(2.0, 1 / 2), (5.0, 1 / 2), (1.5, 1 / 3), (0.1, 1 / 4)]
)
def test_a_step_that_is_mostly_noise_shrinks_more(dtype, step_ratio, expected):
    assert compute_step_size(1.0, step_ratio) == pytest.approx(expected)


@pytest.mark.parametrize("invalid_index", [0, 1, 2])
def test_the_pairs_up_to_one_of_negative_curvature_are_ignored(dtype, invalid_index):
    gradient, *moves = draw_matrices(dtype, 4) / 100  # so small that no move is capped
    moves = np.array([*moves[:2], -10 * gradient])
    differences = moves * draw_curvatures() / 50
    differences[invalid_index] *= -1
    gradients = np.cumsum([gradient, *differences], axis=0)
    move = compute_move(create_memory(moves, gradients[:-1], 1e3), gradients[-1], METRIC, 1.0, 10)[
        0
    ]
    first = invalid_index + 1
    expected = -gradients[-1]
    if first < len(moves):
        expected = run_two_loop_recursion(moves[first:], gradients[first:])
    np.testing.assert_allclose(move, expected, rtol=1e-9)


def test_a_move_that_raised_the_loss_halves_the_relative_length(dtype):
    gradient = draw_matrices(dtype, 1)[0]
    memory = create_memory([-0.4 * gradient], [gradient], 2.0)
    move, memory, _ = compute_move(memory, -1.5 * gradient, METRIC, 1.0, 10)
    assert memory.max_length == pytest.approx(0.2)
    np.testing.assert_allclose(move, 0.24 * gradient)  # the secant step, which is within the limit


def test_the_relative_length_at_most_doubles(dtype):
    gradient = draw_matrices(dtype, 1)[0]
    memory = create_memory([-gradient], [gradient], 2.0)
    move = compute_move(memory, 0.99 * gradient, METRIC, 1.0, 10)[0]
    np.testing.assert_allclose(move, -4 * 0.99 * gradient)


def test_no_column_moves_by_more_than_its_length(dtype):
    gradient = draw_matrices(dtype, 1)[0] * [1, 1e3, 1]
    expected = -gradient / [1, np.linalg.norm(gradient[:, 1]), 1]
    np.testing.assert_allclose(compute_move(StepMemory(), gradient, METRIC, 1.0, 10)[0], expected)


def test_a_rotated_memory_gives_the_rotated_move(dtype):
    first, second = draw_matrices(dtype, 2)
    rotation = np.linalg.qr(second[:3]).Q
    gradient = draw_curvatures() * first / 3
    metric = np.ones(3)
    memory = compute_move(StepMemory(), first, metric, 1.0, 10)[1]
    move = compute_move(memory.rotate(rotation), gradient @ rotation, metric, 1.0, 10)[0]
    np.testing.assert_allclose(move, compute_move(memory, gradient, metric, 1.0, 10)[0] @ rotation)
