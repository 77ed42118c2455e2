"""`MaskedFourier` with coil maps, and in the centred order."""

import numpy as np
import pytest
from benchmarks.mri import centered_fft2, loop_coils

import fastlrmr as lr
from fastlrmr.operators import MaskedFourier, check_adjoint

RNG = np.random.default_rng(0)
MAPS = loop_coils(4, 9, 12) * np.linspace(0.5, 2, 12)
MASKS = RNG.random((80, 9, 12)) < 0.4
X = RNG.normal(size=(9 * 12, 2)) @ RNG.normal(size=(2, 80))


def measure(masks, maps=MAPS, centered=False):
    images = X.T.reshape(80, 1, 9, 12) * maps
    kspace = centered_fft2(images) if centered else np.fft.fft2(images, norm="ortho")
    return [frame[:, mask].ravel() for frame, mask in zip(kspace, masks, strict=True)]


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("maps", [MAPS, None], ids=["4 coils", "no maps"])
def test_measures_one_coil_after_another(maps, centered):
    A = MaskedFourier(MASKS, coils=maps, centered=centered)
    check_adjoint(A)
    products = A.forward(X, np.arange(80))
    for k, y in enumerate(measure(MASKS, 1 if maps is None else maps, centered)):
        assert A.row_counts[k] == len(y)
        np.testing.assert_allclose(
            products[k, :, k], np.pad(y, (0, A.shape[1] - len(y))), atol=1e-9
        )


def test_recovers_with_a_byzantine_node():
    adversary = lr.Adversary("reverse_gradient", nodes=[1])
    result = lr.recover(
        MaskedFourier(MASKS, coils=MAPS), measure(MASKS), 2, nodes=4, adversary=adversary
    )
    assert result.converged
    assert list(result.suspects) == [1]
    assert np.linalg.norm(result.X - X) < 1e-7 * np.linalg.norm(X)


def test_coils_make_up_for_a_line_that_no_frame_samples():
    masks = MASKS & (np.arange(9) != 2)[:, None]
    A = MaskedFourier(masks, coils=MAPS, centered=True)
    result = lr.recover(A, measure(masks, centered=True), 2)
    assert result.converged
    assert np.linalg.norm(result.X - X) < 1e-6 * np.linalg.norm(X)


def test_copies_of_one_coil_do_not_make_up_for_that_line():
    masks = MASKS & (np.arange(9) != 2)[:, None]
    maps = np.ones((4, 9, 12))
    with pytest.warns(lr.ConvergenceWarning):
        result = lr.recover(MaskedFourier(masks, coils=maps), measure(masks, maps), 2)
    assert result.status is lr.Status.UNCONFIRMED


def test_a_pixel_that_no_coil_sees_is_not_determined():
    maps = MAPS * (np.arange(12) > 0)
    with pytest.warns(lr.ConvergenceWarning, match="do not determine rows"):
        result = lr.recover(MaskedFourier(MASKS, coils=maps), measure(MASKS, maps), 2)
    assert result.undetermined_rows == list(range(0, 9 * 12, 12))


def test_stays_in_single_precision():
    A = MaskedFourier(MASKS, np.complex64, coils=MAPS)
    result = lr.recover(A, [y.astype(np.complex64) for y in measure(MASKS)], 2)
    assert result.X.dtype == np.complex64
    assert np.linalg.norm(result.X - X) < 1e-3 * np.linalg.norm(X)


def test_refuses_maps_of_another_grid():
    with pytest.raises(ValueError, match=r"\(n1, n2\) = \(9, 12\)"):
        MaskedFourier(MASKS, coils=MAPS[:, 1:])
