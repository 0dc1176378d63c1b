import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class OnMps(Tensor):
    """A tensor that behaves as on an Apple GPU, and so does whatever is computed from it, until `cpu` is called."""

    is_mps, is_cpu = True, False

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is Tensor.cpu:
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].as_subclass(Tensor)
        if function is Tensor.to and args[0].dtype == torch.float64:
            raise TypeError("MPS cannot take a float64 tensor")
        if function is functional.adaptive_avg_pool2d and (np.array(args[0].shape[2:]) % args[1]).any():
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        result = super().__torch_function__(function, types, args, kwargs)
        if function.__name__ == "numpy" or (isinstance(result, Tensor) and result.dtype == torch.float64):
            raise TypeError(f"MPS cannot do {function.__name__} here")
        return result

    @property
    def dtype(self):
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(Tensor).dtype


def on_mps(tensor):
    return tensor.as_subclass(OnMps)
