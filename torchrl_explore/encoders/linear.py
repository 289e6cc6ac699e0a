"""A linear layer whose large products go to oneDNN, which on some CPUs is twice as fast as torch's default."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrl_explore.encoders.symbol_linear import is_eager_cpu

LEAST_MULTIPLICATIONS = 3e6  # A smaller product is over before oneDNN has set itself up.
# With narrower vectors than AVX-512's it is the slower one.
ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not weight.T.is_contiguous():  # It reads a transposed weight as it is, but crawls over other strides.
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn_linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), wanted = context.saved_tensors, context.needs_input_grad
        gradient = gradient.flatten(0, -2)
        return (
            linear(gradient, weight.T).view_as(rows) if wanted[0] else None,
            linear(gradient.T, rows.flatten(0, -2).T) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`nn.functional.linear`."""
    if not (
        ONEDNN_PAYS
        and is_eager_cpu(rows)
        and rows.numel() * weight.shape[0] >= LEAST_MULTIPLICATIONS
        and rows.ndim > 1
        and rows.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    ):
        return nn.functional.linear(rows, weight, bias)
    return (Product.apply if torch.is_grad_enabled() else onednn_linear)(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
