import numba
import numpy as np
import pytest
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import stats

import fastlrmr as lr
from fastlrmr._kernels.blocks.generate import generate_matrices
from fastlrmr._kernels.sweep.philox import ROW_BITS, emit_box_muller, emit_philox
from fastlrmr._kernels.sweep.tiles import Vectors

# Counter, key and answer: the lines "philox4x32 7" of kat_vectors, in D. E. Shaw's Random123.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 5f6fb709 0d893f64 4f121f81 4f730a48",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 5207ddc2 45165e59 4d8ee751 8c52f662",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 4dfccaba 190a87f0 c47362ba b6b5242a",
]
DEVIATIONS = 4.5  # that a statistic may stray, which chance does once in 150,000


def compute_naive_philox(c0, c1, c2, c3, k0, k1):
    for _ in range(7):
        high0, low0 = divmod(0xD2511F53 * c0, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c2, 2**32)
        c0 = high1 ^ c1 ^ k0
        c1 = low1
        c2 = high0 ^ c3 ^ k1
        c3 = low0
        k0 = (k0 + 0x9E3779B9) % 2**32
        k1 = (k1 + 0xBB67AE85) % 2**32
    return [c0, c1, c2, c3]


def compute_naive_box_muller(size, turn):
    radius = np.sqrt(-2 * np.log(float(np.float32(size) + np.float32(0.5)) / 2**32))
    angle = ((turn + 2**29) % 2**30 - 2**29) * np.pi / 2**31
    angle = (np.pi / 2 - angle if turn >> 30 & 1 else angle) + np.pi * (turn >> 31)
    return [radius * np.cos(angle), radius * np.sin(angle)]


def generate_naive_row(key, column, row, length):
    words = [
        compute_naive_philox(c, row, column, 0, key % 2**32, key >> 32)
        for c in range(length // 4 + 1)
    ]
    return np.ravel(
        [compute_naive_box_muller(*w[:2]) + compute_naive_box_muller(*w[2:]) for w in words]
    )[:length]


def apply_to_scalars(emit, result):
    """Compile an emitter of vector code as a function of one tuple of integers."""

    @intrinsic
    def call(_, numbers):
        def generate(context, builder, signature, args):
            v = Vectors(builder, ir.FloatType())
            lanes = [v.splat(number, 1) for number in cgutils.unpack_tuple(builder, args[0])]
            return context.make_tuple(builder, result, emit(v, lanes))

        return result(numbers), generate

    return numba.njit(lambda numbers: call(numbers))


def get_lanes(v, vectors):
    index = ir.IntType(32)
    return [v.builder.extract_element(x, index(i)) for x in vectors for i in range(x.type.count)]


def test_philox_gives_the_known_results():
    philox = apply_to_scalars(
        lambda v, words: get_lanes(v, emit_philox(v.builder, words[:4], words[4:])),
        numba.types.UniTuple(numba.int64, 4),
    )
    for line in KNOWN_ANSWERS:
        words = [int(word, 16) for word in line.split()]
        assert [word % 2**32 for word in philox(tuple(words[:6]))] == words[6:]
        assert compute_naive_philox(*words[:6]) == words[6:]


def test_box_muller_is_right_at_the_ends_of_every_range():
    transform = apply_to_scalars(
        lambda v, words: get_lanes(v, [emit_box_muller(v, *words, ir.FloatType()(2))]),
        numba.types.UniTuple(numba.float32, 2),
    )
    turns = [(eighth * 2**29 + step) % 2**32 for eighth in range(8) for step in (-1, 0, 1)]
    for size in (0, 1, 2**24, 2**31 - 1, 2**31, 3037000500, 2**32 - 200, 2**32 - 1):
        for turn in turns:
            pair = transform((np.uint32(size), np.uint32(turn)))
            expected = compute_naive_box_muller(size, turn)
            np.testing.assert_allclose(pair, expected, rtol=0, atol=4e-7 * np.hypot(*expected))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.complex64])
@pytest.mark.parametrize("n", [1, 7, 32, 64, 65, 131])
def test_entries_and_products_match_the_oracle(n, dtype):
    key = 0x299F31D0A4093822
    columns = [0, 5, 2**31 - 2]
    rows = range(40, 7, -3)
    positions = np.array([((k << ROW_BITS) + rows.start, rows.step, key) for k in columns])
    X = lr.make_problem(n, 3, 1, 1, dtype=dtype).X.T
    guarded = np.full((5, len(rows), n), 99, dtype)
    Y = generate_matrices(positions, len(rows), X, guarded[1:4])
    A = guarded[1:4]
    parts = 1 + np.iscomplexobj(X)
    expected = [[generate_naive_row(key, k, i, n * parts) for i in rows] for k in columns]
    np.testing.assert_allclose(A.view(A.real.dtype) * parts**0.5, expected, rtol=0, atol=2e-6)
    assert (guarded[[0, 4]] == 99).all()
    np.testing.assert_allclose(Y, np.einsum("kmn,kn->km", A, X), atol=100 * np.finfo(dtype).eps)
    assert np.array_equal(generate_matrices(positions, len(rows), X), Y)


@pytest.fixture(scope="module")
def sample():
    return np.asarray(lr.operators.Gaussian((200, 200, 256), seed=1))


def test_moments(sample):
    power = np.ones_like(sample)
    for order in range(1, 7):
        power *= sample
        mean = stats.norm.moment(order)
        square = stats.norm.moment(2 * order)
        assert abs(power.mean() - mean) < DEVIATIONS * ((square - mean**2) / sample.size) ** 0.5


def test_the_distribution_and_its_tails(sample):
    edges = np.r_[-np.inf, np.linspace(-4.5, 4.5, 181), np.inf]
    counts = np.histogram(sample, edges)[0]
    expected = np.diff(stats.norm.cdf(edges)) * sample.size
    assert stats.chisquare(counts, expected).pvalue > 1e-4
    for limit in (2, 3, 4, 4.5):
        expected = stats.norm.sf(limit) * sample.size
        for beyond in (sample > limit, sample < -limit):
            assert abs(np.count_nonzero(beyond) - expected) < DEVIATIONS * expected**0.5


def assert_independent(a, b):
    """Check the correlation of the values, and that of their squares."""
    for products in (a * b, (a * a - 1) * (b * b - 1) / 2):
        assert abs(products.mean()) < DEVIATIONS / products.size**0.5


@pytest.mark.parametrize("lag", [1, 2, 3, 4, 64])
@pytest.mark.parametrize("axis", range(3))
def test_neighbours_are_independent(sample, axis, lag):
    along = sample[:100].swapaxes(0, axis)
    assert_independent(along[lag:], along[:-lag])


def test_seeds_and_swapped_positions_are_independent(sample):
    assert_independent(sample, np.asarray(lr.operators.Gaussian(sample.shape, seed=2)))
    upper = np.triu_indices(len(sample), 1)
    assert_independent(sample[upper], sample[upper[::-1]])


def test_complex_entries_are_circular_with_variance_one():
    A = np.asarray(lr.operators.Gaussian((100, 100, 100), dtype=complex))
    assert abs(np.mean(abs(A) ** 2) - 1) < DEVIATIONS / A.size**0.5
    assert_independent(A.real * 2**0.5, A.imag * 2**0.5)


def test_a_matrix_has_the_spectrum_of_marchenko_and_pastur(sample):
    rows = sample.reshape(-1, sample.shape[2])
    values = np.linalg.eigvalsh(rows.T @ rows / len(rows))
    width = (256 / len(rows)) ** 0.5
    np.testing.assert_allclose(values[[0, -1]] ** 0.5, [1 - width, 1 + width], atol=0.1 * width)


def test_bits_depend_on_neither_the_thread_count_nor_the_cpu(run_python):
    source = """
    import zlib, fastlrmr as lr
    p = lr.make_problem(n=301, q=50, rank=2, m=250)
    print(zlib.crc32(p.A), zlib.crc32(p.Y))
    """
    one, three = (run_python(source, NUMBA_NUM_THREADS=count) for count in "13")
    assert one == three
    plain = run_python(source, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert plain.split()[0] == one.split()[0]
