"""Recover a video from sketches a tenth of its size, although one of five nodes lies.

Each frame is a column of X. A fixed scene under changing light has a low rank, which the solver
finds by itself.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import fastlrmr as lr

SIDE, FRAMES, SKETCH = 40, 300, 160
rng = np.random.default_rng(0)

# A ball and a box on a chequered floor, lit by four lamps that fade in turn, with sensor noise.
y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
scene = np.where(y > 0.3, 0.4 + 0.3 * ((x // 0.3 + y // 0.3) % 2), 0.3)
scene[(abs(x - 0.5) < 0.25) & (abs(y) < 0.5)] = 0.8
scene[np.hypot(x + 0.4, y - 0.1) < 0.4] = 1.0
lamps = [np.exp(-((x - a) ** 2) - (y - b) ** 2) for a in (-0.7, 0.7) for b in (-0.7, 0.7)]
brightness = 1.1 + np.sin(np.outer([1, 2, 3, 5], np.linspace(0, 6, FRAMES)) + np.c_[0:4])
X = (scene * lamps).reshape(4, -1).T @ brightness + 0.01 * rng.standard_normal((SIDE**2, FRAMES))

A = rng.standard_normal((FRAMES, SKETCH, SIDE**2), dtype=np.float32)
Y = np.einsum("kmn,nk->mk", A, X.astype(np.float32))
result = lr.recover(A, Y, nodes=5, adversary=lr.Adversary("reverse_gradient", nodes=[2]))
print(result)
print(f"relative error {np.linalg.norm(result.X - X) / np.linalg.norm(X):.3f}")

shown = np.linspace(0, FRAMES - 1, 5, dtype=int)
alone = np.transpose([np.linalg.lstsq(A[k], Y[:, k], rcond=None)[0] for k in shown])
rows = {"true": X[:, shown], "each frame alone": alone, "fastlrmr": result.X[:, shown]}
figure = Figure(figsize=(8, 5), layout="constrained")
for axes, (label, frames) in zip(figure.subplots(3, len(shown)), rows.items(), strict=True):
    for ax, frame in zip(axes, frames.T, strict=True):
        ax.imshow(frame.reshape(SIDE, SIDE), cmap="gray", vmin=0, vmax=X[:, shown].max())
        ax.set(xticks=[], yticks=[])
    axes[0].set_ylabel(label)
for ax, k in zip(figure.axes, shown, strict=False):
    ax.set_title(f"frame {k}")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "video_sketching.png", dpi=90)
