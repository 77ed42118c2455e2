"""`fastlrmr mri`: read a scan, reconstruct it, and write the frames in the scan's order of axes."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._base.types import Array
from ..mri import reconstruct
from ..mri._axes import AxisOrderError
from .recover import can_show_progress
from .variables import ContentError, convert_to_dense, is_mat, open_variables
from .writing import check_output, check_variable_size, write_arrays

AXES = ("frames", "coils", "n1", "n2")
MATLAB_AXES = ("n1", "n2", "coils", "frames")


def _remove_axis(axis: str, axes: Sequence[str]) -> list[str]:
    return [name for name in axes if name != axis]


def _arrange_axes(name: str, values: Array, axes: Sequence[str], matlab: bool) -> Array:
    """Return an array whose axes are `axes`, with those in the order of `AXES`."""
    if values.ndim > len(axes):
        raise ContentError(f"has {name} of shape {values.shape}; its axes must be {','.join(axes)}")
    missing = (1,) * (len(axes) - values.ndim)  # MATLAB drops last axes of 1, and NumPy adds first
    values = values.reshape(values.shape + missing if matlab else missing + values.shape)
    return values.transpose([axes.index(axis) for axis in AXES if axis in axes])


def _read_scan(path: Path, given: Sequence[str] | None) -> tuple[dict[str, Array], Sequence[str]]:
    """Return the arguments of `reconstruct`, and the axes that kspace has in the file."""
    with open_variables(path, ["kspace"], ["masks", "mask", "coils"]) as variables:
        arrays = {name: convert_to_dense(value) for name, value in variables.items()}
        if "mask" in arrays:
            arrays.setdefault("masks", arrays.pop("mask"))
        order, kspace = given or (MATLAB_AXES if is_mat(path) else AXES), arrays["kspace"]
        if kspace.ndim < 3:
            raise ContentError(f"has kspace of shape {kspace.shape}; it needs 3 or 4 axes")
        axes = {
            "kspace": order if kspace.ndim > 3 else _remove_axis("coils", order),
            "masks": order if np.ndim(arrays.get("masks", 0)) > 3 else _remove_axis("coils", order),
            "coils": _remove_axis("frames", order),
        }
        scan = {
            name: _arrange_axes(name, x, axes[name], is_mat(path)) for name, x in arrays.items()
        }
        return scan, axes["kspace"]


def _infer_axes(error: AxisOrderError, axes: Sequence[str]) -> str:
    expected_axes = [axis for axis in AXES if axis in axes]
    true_names = {
        expected_axes[index]: name for index, name in zip(error.order, expected_axes, strict=True)
    }
    names, grid = [true_names[axis] for axis in axes], iter(AXES[2:])
    return ",".join(next(grid) if name in AXES[2:] else name for name in names)


def _reconstruct(scan: dict[str, Array], axes: Sequence[str], arguments: Namespace) -> Array:
    """Reconstruct, with the advice in errors given as options of the command."""
    try:
        return reconstruct(
            scan["kspace"],
            scan.get("masks"),
            coils=scan.get("coils"),
            centered=arguments.centered,
            rank=arguments.rank,
            rounds=arguments.rounds,
            progress=can_show_progress(),
        )
    except AxisOrderError as error:
        raise ValueError(
            f"kspace was read as {','.join(axes)}, but the data shows another order of the axes; "
            f"pass --axes {_infer_axes(error, axes)}"
        ) from None
    except ValueError as error:
        raise ValueError(str(error).replace("centered=True", "--centered")) from None


def run_mri(arguments: Namespace) -> int:
    """Return 0 once the frames are written."""
    source, output = Path(arguments.input), Path(arguments.output)
    check_output(output, source)
    scan, axes = _read_scan(source, arguments.axes)
    kspace = scan["kspace"]
    shape = len(kspace), *kspace.shape[-2:]
    check_variable_size(output, "frames", shape, np.result_type(kspace, np.complex64))
    frames = _reconstruct(scan, axes, arguments)
    order = _remove_axis("coils", axes)
    written = frames.transpose([_remove_axis("coils", AXES).index(axis) for axis in order])
    write_arrays(output, {"frames": written})
    count, n1, n2 = frames.shape
    print(f"{count} frames of {n1} x {n2}, as {','.join(order)}; wrote {output}")
    return 0
