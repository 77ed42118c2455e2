"""Reconstruct a beating phantom from 8 radial lines a frame, and save a picture of one frame.

Usage: python dynamic_mri.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from fastlrmr.mri import reconstruct

count, side, lines = 50, 128, 8

# A body, an organ that drifts, and a heart that beats twice.
y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
phase = np.linspace(0, 4 * np.pi, count)[:, None, None]
frames = (
    0.3 * (np.hypot(x / 0.85, y / 0.7) < 1)
    + 0.3 * (np.hypot((x + 0.4) / 0.2, (y - 0.1 * np.sin(phase / 2)) / 0.3) < 1)
    + 0.6 * (np.hypot(x - 0.25, y) < 0.24 + 0.07 * np.sin(phase))
)

# Golden-angle lines through frequency zero, which fft2 puts at [0, 0].
angles = np.arange(count * lines).reshape(count, lines, 1) * np.pi * (5**0.5 - 1) / 2
radii = np.linspace(-side / 2, side / 2, 2 * side + 1)
rows, columns = np.rint([radii * np.sin(angles), radii * np.cos(angles)]).astype(int)
masks = np.zeros(frames.shape, bool)
masks[np.arange(count)[:, None, None], rows, columns] = True

kspace = np.fft.fft2(frames, norm="ortho") * masks
estimates = {
    "Zero-filled": np.fft.ifft2(kspace, norm="ortho"),
    "fastlrmr": reconstruct(kspace, masks),
}

panels = {f"Samples ({masks.mean():.0%})": np.fft.fftshift(masks, axes=(1, 2)), "Truth": frames}
for name, estimate in estimates.items():
    error = np.linalg.norm(estimate - frames) ** 2 / np.linalg.norm(frames) ** 2
    print(f"{name}: squared error {error:.4f}")
    panels[f"{name}, error {error:.3f}"] = abs(estimate)

figure = Figure(figsize=(10, 3), layout="constrained")
for axes, (title, sequence) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    axes.imshow(sequence[count // 2], cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "dynamic_mri.png", dpi=90)
