"""One array of a client's update, whether NumPy, PyTorch or Python holds it."""

import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import to_array
from .._base.types import Array

Kind = Literal["real", "complex", "integer"]
_KINDS: dict[str, Kind] = {"f": "real", "c": "complex"}


def is_tensor(value: Any) -> bool:
    """No tensor can exist unless PyTorch is loaded, so this never imports it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class Layer(NamedTuple):
    """The numbers of an array, and the format in which they came."""

    values: Array
    kind: Kind
    dtype: Any  # NumPy's or PyTorch's
    container: str  # "numpy", "scalar", "python", or a tensor's device

    @classmethod
    def read(cls, name: str, value: Any) -> "Layer":
        if is_tensor(value):
            tensor = value.detach().to_dense().cpu()
            if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
                tensor = tensor.float()
            values = tensor.numpy(force=True)
            return cls(
                values, _KINDS.get(values.dtype.kind, "integer"), value.dtype, str(value.device)
            )
        values = to_array(name, value)
        container = "scalar" if isinstance(value, np.generic) else "numpy"
        if type(value) in (list, tuple, bool, int, float, complex):
            container = "python"
            if values.ndim:  # [1, 2] is no integer buffer beside another client's [1.5, 2]
                values = values.astype(np.result_type(values, float))
        return cls(values, _KINDS.get(values.dtype.kind, "integer"), values.dtype, container)

    def convert(self, values: Array) -> Any:
        """Return a copy of other values in this layer's format."""
        if self.kind == "integer" and values.dtype.kind == "f":
            values = np.rint(values)
        if not isinstance(self.dtype, np.dtype):
            tensor = sys.modules["torch"].from_numpy(np.asarray(values))
            return tensor.to(self.container, self.dtype, copy=True)
        values = np.array(values, self.dtype)
        if self.container == "python":
            return values.tolist()
        return values[()] if self.container == "scalar" else values
