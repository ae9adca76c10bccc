"""The kernels on single blocks, for a device. A number is a float or a tensor with no axes."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from relfit.tensor.backends.blocks import VIEWS, BlockKernels, Layout
from relfit.tensor.backends.torch.device import DTYPES, Device, Tensor
from relfit.tensor.backends.torch.functions import RefusedError, compute, result_type
from relfit.tensor.ops.call import Call
from relfit.tensor.ops.function import Kernel
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import Shape

_AGGREGATES = {"sum": torch.add, "min": torch.minimum, "max": torch.maximum}


def own_copy(call: Call, result: Tensor) -> Tensor:
    """A function's result in memory of its own, by rows."""
    if call.function.gives_view:
        return result.clone(memory_format=torch.contiguous_format)
    return result.contiguous()


class TorchKernels(BlockKernels):
    def __init__(self, device: Device):
        self._device = device

    def of_call(self, call: Call) -> Kernel:
        return partial(self._apply, call)

    def _apply(self, call: Call, *values: Any) -> Tensor:
        device, given = self._device, list(values)
        for k, (value, role) in enumerate(zip(values, call.roles, strict=True)):
            if role is Role.TENSOR:
                given[k] = value[None]
            elif role is not Role.SIZE:
                dtype = DTYPES[call.dtype] if role is Role.NUMBER else torch.int64
                given[k] = device.scalar(value, dtype)[None]
        try:
            return own_copy(call, compute(device, call, given)[0])
        except RefusedError:
            fetched = [device.download(x) if isinstance(x, torch.Tensor) else x for x in values]
            result = call.apply(*fetched)
            if call.result.rank:
                return device.upload(result)
            return device.scalar(result, result_type(call))

    def combine(self, name: str, first: Any, *rest: Any) -> Tensor:
        if not getattr(first, "ndim", 0):
            first, *others = (self._device.scalar(x, torch.float64) for x in (first, *rest))
            rest = tuple(others)
        return reduce(_AGGREGATES[name], rest, first) if rest else first.clone()

    def copy(self, block: Tensor) -> Tensor:
        return block.clone()

    def zeros(self, shape: Shape, dtype: Any) -> Tensor:
        return torch.zeros(shape, dtype=DTYPES[np.dtype(dtype).type], device=self._device.handle)

    def sum_products(self, layouts: Sequence[Layout], shape: Shape, *factors: Tensor) -> Tensor:
        left, right = VIEWS[layouts[0]], VIEWS[layouts[1]]
        total = torch.mm(left(factors[0]), right(factors[1]))
        return self.add_products(True, layouts, total, 1.0, *factors[2:]).reshape(shape)

    def add_products(
        self, overwrite: bool, layouts: Sequence[Layout], base: Tensor, scale: Any, *factors: Tensor
    ) -> Tensor:
        total = base if overwrite else base.clone()
        for k in range(0, len(factors), 2):
            a, b = VIEWS[layouts[0]](factors[k]), VIEWS[layouts[1]](factors[k + 1])
            matrix = total.view(len(a), b.shape[1])
            if _is_plain(scale):
                matrix.addmm_(a, b, alpha=scale)
            else:
                matrix.addcmul_(torch.mm(a, b), self._device.scalar(scale, total.dtype))
        return total

    def add_scaled(self, overwrite: bool, base: Tensor, scale: Any, change: Tensor) -> Tensor:
        total = base if overwrite else base.clone()
        if _is_plain(scale):
            return total.add_(change, alpha=scale)
        return total.addcmul_(change, self._device.scalar(scale, total.dtype))


def _is_plain(scale: Any) -> bool:
    """For 0, BLAS would skip the product, and with it any NaN. PyTorch refuses one too large."""
    return not isinstance(scale, torch.Tensor) and 1e-37 < abs(scale) < 1e38
