"""Dynamic MRI and the masked Fourier operator, beside the authors' recipe in NumPy."""

import timeit

import numpy as np
from scipy.fft import fft2, fftshift, ifft2, ifftshift
from threadpoolctl import threadpool_limits

import fastlrmr as lr
from fastlrmr.mri import reconstruct

from .common import cases


def radial_masks(count, n1, n2, lines):
    """Golden-angle lines through frequency zero and out to the edges, in unshifted order."""
    angles = np.arange(count * lines).reshape(count, lines, 1) * np.pi * (5**0.5 - 1) / 2
    radii = np.linspace(-0.71, 0.71, 3 * max(n1, n2))
    u = radii * np.sin(angles)
    v = radii * np.cos(angles)
    inside = np.maximum(abs(u), abs(v)) <= 0.5
    masks = np.zeros((count, n1, n2), bool)
    rows, columns = np.rint([u[inside] * n1, v[inside] * n2]).astype(int)
    masks[inside.nonzero()[0], rows, columns] = True
    return masks


def moving_phantom(count, side):
    """A body with an organ that drifts, a heart that beats twice, and a spot that crosses it."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    phase = 4 * np.pi * np.arange(count)[:, None, None] / count

    def ellipse(x0, y0, a, b):
        return (1 - np.tanh((np.hypot((x - x0) / a, (y - y0) / b) - 1) * a * side)) / 2

    beat = 0.07 * np.sin(phase)
    return (
        0.4 * ellipse(0, 0, 0.85, 0.7)
        + 0.3 * ellipse(-0.4, 0.1 * np.sin(phase / 2.3), 0.2, 0.3)
        + 0.6 * ellipse(0.25, 0, 0.22 + beat, 0.25 + beat)
        + 0.5 * ellipse(0.4 * np.cos(phase / 4), 0.45, 0.07, 0.07)
    )


def make_perfusion_phantom(count, side, period=5.3, seed=0, amplitude=0.05):
    """A breathing body with four regions, whose contrast peaks at different times."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    times = np.arange(count)[:, None, None]
    y = y + amplitude * np.sin(2 * np.pi * times / period)
    frames = 0.1 * (np.hypot(x / 0.9, y / 0.7) < 1)
    for peak_time in np.array([0.2, 0.36, 0.48, 0.64]) * count:
        center_x, center_y = rng.uniform(-0.45, 0.45, 2)
        region = np.hypot(x - center_x, y - center_y) < rng.uniform(0.1, 0.2)
        frames = frames + region * (times / peak_time) ** 6 * np.exp(6 * (1 - times / peak_time))
    return frames


def centered_fft2(images):
    return fftshift(fft2(ifftshift(images, (-2, -1)), norm="ortho"), (-2, -1))


def loop_coils(count, n1, n2):
    """Maps of loops round the body, each fading with distance, with squares that sum to 1."""
    y, x = np.mgrid[-1 : 1 : n1 * 1j, -1 : 1 : n2 * 1j]
    positions = 1.2 * np.exp(2j * np.pi * (np.arange(count)[:, None, None] + 0.5) / count)
    distances = abs(x + 1j * y - positions)
    maps = positions * np.exp(1.2j * distances) / (0.3 + distances**2)
    return maps / np.linalg.norm(maps, axis=0)


def random_lines(count, side, lines, seed=0):
    """Centred masks, (count, side, 1): the middle 4 lines, and others more densely near them."""
    distances = abs(np.arange(side) - side // 2 + 0.5)
    waits = np.random.default_rng(seed).exponential(size=(count, side))
    waits *= (distances > 2) * (distances + side / 16)
    return (waits <= np.sort(waits)[:, lines - 1, None])[..., None]


def coil_kspace(frames, maps, masks, noise=0.005):
    """Centred k-space, (frames, coils, n1, n2), with complex noise of that standard deviation."""
    kspace = centered_fft2(frames[:, None] * maps)
    kspace += noise * np.random.default_rng(1).normal(size=(*kspace.shape, 2)) @ [1, 1j] / 2**0.5
    return kspace * masks[:, None]


def _published_start(Y, masks):
    """A truncated spectral start, with one direction more than 85% of the energy needs."""
    rows = masks.sum(axis=1)
    squares = abs(Y) ** 2
    truncated = np.where(squares > 36 * squares.sum() / rows.sum(), 0, Y)
    U, values, _ = np.linalg.svd(truncated.T / np.sqrt(rows), full_matrices=False)
    energies = np.cumsum(values[: max(min(len(Y), rows.max()) // 10, 1)] ** 2)
    return U[:, : min(np.argmax(energies > 0.85 * energies[-1]) + 2, len(energies))]


@threadpool_limits.wrap(limits=1, user_api="blas")  # threads slow its small products down
def three_step_recipe(kspace, masks):
    """AltGDmin-MRI (Babu, Lingala and Vaswani): a mean, a low-rank part, then each residual.

    With one coil it can stay in k-space, where the first and last steps have closed forms.
    """
    shape = masks.shape
    masks = masks.reshape(len(masks), -1)
    samples = kspace.reshape(masks.shape) * masks
    mean = samples.sum(axis=0) / np.maximum(masks.sum(axis=0), 1)
    Y = (samples - mean) * masks
    U = _published_start(Y, masks)
    eta = None
    for _ in range(70):
        B = np.array([np.linalg.lstsq(U[m], y[m], None)[0] for y, m in zip(Y, masks, strict=True)])
        low_rank = B @ U.T
        gradient = (low_rank * masks - Y).T @ B.conj()
        eta = eta or 0.14 / np.linalg.norm(gradient, 2)
        before = U
        U = np.linalg.qr(U - eta * gradient)[0]
        if np.linalg.norm(before - U @ (U.conj().T @ before)) < 0.01 * U.shape[1] ** 0.5:
            break
    return ifft2(np.where(masks, samples, mean + low_rank).reshape(shape), norm="ortho")


def squared_error(estimate, truth):
    return float(np.linalg.norm(estimate - truth) ** 2 / np.linalg.norm(truth) ** 2)


def ffts_per_reconstruction(kspace, masks, **options):
    """The time of a reconstruction, in calls of SciPy's fft2 on the whole sequence."""
    whole = min(timeit.repeat(lambda: reconstruct(kspace, masks, **options), number=1, repeat=5))
    return whole / min(timeit.repeat(lambda: fft2(kspace, norm="ortho"), number=1, repeat=20))


class Reconstruct:
    params = cases([4, 8, 16])
    param_names = ["lines"]

    def setup(self, lines):
        self.frames = moving_phantom(50, 128)
        self.masks = radial_masks(50, 128, 128, lines)
        self.kspace = fft2(self.frames, norm="ortho") * self.masks
        self.estimate = reconstruct(self.kspace, self.masks)

    def time_reconstruct(self, lines):
        reconstruct(self.kspace, self.masks)

    def time_three_step_recipe(self, lines):
        three_step_recipe(self.kspace, self.masks)

    def peakmem_reconstruct(self, lines):
        reconstruct(self.kspace, self.masks)

    def track_squared_error(self, lines):
        return squared_error(self.estimate, self.frames)

    def track_squared_error_of_recipe(self, lines):
        return squared_error(three_step_recipe(self.kspace, self.masks), self.frames)

    def track_time_in_ffts(self, lines):
        return ffts_per_reconstruction(self.kspace, self.masks)

    def track_squared_error_at_32_rounds(self, lines):
        return squared_error(reconstruct(self.kspace, self.masks, rounds=32), self.frames)

    def track_time_in_ffts_at_32_rounds(self, lines):
        return ffts_per_reconstruction(self.kspace, self.masks, rounds=32)

    track_time_in_ffts.unit = track_time_in_ffts_at_32_rounds.unit = "fft2 calls"


class ReconstructPerfusion:
    params = cases([4, 8, 16])
    param_names = ["lines"]

    def track_squared_error(self, lines):
        frames = make_perfusion_phantom(50, 128)
        masks = radial_masks(50, 128, 128, lines)
        return squared_error(reconstruct(fft2(frames, norm="ortho") * masks, masks), frames)


class ReconstructLongSequence:
    params = cases([150, 1500])
    param_names = ["frame_count"]

    def setup(self, frame_count):
        self.masks = radial_masks(frame_count, 64, 64, 4)
        self.kspace = fft2(moving_phantom(frame_count, 64), norm="ortho") * self.masks

    def time_reconstruct(self, frame_count):
        reconstruct(self.kspace, self.masks)


class ReconstructCoils:
    params = cases(["given", "estimated"])
    param_names = ["maps"]

    def setup(self, maps):
        self.frames = moving_phantom(24, 128)
        true_maps = loop_coils(4, 128, 128)
        self.kspace = coil_kspace(self.frames, true_maps, random_lines(24, 128, 16)).astype("F")
        self.options = {"coils": true_maps if maps == "given" else None, "centered": True}

    def time_reconstruct(self, maps):
        reconstruct(self.kspace, **self.options)

    def peakmem_reconstruct(self, maps):
        reconstruct(self.kspace, **self.options)

    def track_squared_error_of_magnitude(self, maps):
        return squared_error(abs(reconstruct(self.kspace, **self.options)), self.frames)


class MaskedFourierRecovery:
    params = cases([1, 4])
    param_names = ["nodes"]

    def setup(self, nodes):
        rng = np.random.default_rng(0)
        self.X = rng.standard_normal((64 * 64, 3)) @ rng.standard_normal((3, 100))
        masks = rng.random((100, 64, 64)) < 0.35
        kspace = fft2(self.X.T.reshape(masks.shape), norm="ortho")
        self.A = lr.operators.MaskedFourier(masks)
        self.Y = [y[mask] for y, mask in zip(kspace, masks, strict=True)]
        self.result = lr.recover(self.A, self.Y, 3, nodes=nodes)  # also loads the kernels

    def time_recover(self, nodes):
        lr.recover(self.A, self.Y, 3, nodes=nodes)

    def peakmem_recover(self, nodes):
        lr.recover(self.A, self.Y, 3, nodes=nodes)

    def track_squared_error(self, nodes):
        return squared_error(self.result.X, self.X)
