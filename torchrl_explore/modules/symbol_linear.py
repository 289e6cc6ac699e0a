"""A linear layer over one-hot symbols that never builds the one-hot vector."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchrl_explore.modules.inputs import Inputs


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether shapes may depend on the data: a GPU would wait for the host, and a compiler cannot know them."""
    return not torch.compiler.is_compiling() and type(tensor) is Tensor and tensor.is_cpu


def sum_bags(table: Tensor, members: np.ndarray, bags: np.ndarray, count: int) -> Tensor:
    """For each of `count` bags, the sum of its members' rows of `table`. `bags` is sorted."""
    starts = np.searchsorted(bags, np.arange(count, dtype=bags.dtype))
    return nn.functional.embedding_bag(torch.from_numpy(members), table.detach(), torch.from_numpy(starts), mode="sum")


class SparseProduct(torch.autograd.Function):
    """A binary matrix, given by the rows and columns of its ones, times a weight.

    The gradient is the same sum with the roles swapped, which is much faster than `embedding_bag`'s own.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, rows: np.ndarray, columns: np.ndarray, count: int) -> Tensor:
        context.entries, context.width = (rows, columns), len(weight)
        return sum_bags(weight, columns, rows, count)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        rows, columns = context.entries
        columns = columns.astype(np.min_scalar_type(context.width))  # Short integers get a radix sort.
        order = columns.argsort(kind="stable")
        return sum_bags(gradient.contiguous(), rows[order], columns[order], context.width), None, None, None


class SymbolLinear(nn.Module):
    """`Linear(inputs(observation).flatten(1))`. Most of a grid is code 0, so a CPU sums the few others' rows."""

    def __init__(self, inputs: Inputs, size: int) -> None:
        super().__init__()
        self.inputs = inputs
        dense = nn.Linear(int(np.prod(inputs.shape)), size)
        self.weight, self.bias = nn.Parameter(dense.weight.detach().T.contiguous()), dense.bias
        cells = np.arange(0, len(self.weight), inputs.shape[-1])
        self.column_of_code_zero = (cells[:, None] + inputs.offsets.numpy() - 1).flatten()

    def forward(self, observation: Tensor) -> Tensor:
        if observation.is_floating_point() or not is_eager_cpu(observation):
            return torch.addmm(self.bias, self.inputs(observation).flatten(1), self.weight)
        codes = self.inputs.arrange(observation).numpy().ravel()
        ones = np.flatnonzero(codes != 0)
        rows = ones // len(self.column_of_code_zero)
        columns = self.column_of_code_zero[ones - rows * len(self.column_of_code_zero)] + codes[ones]
        if not torch.is_grad_enabled():
            return sum_bags(self.weight, columns, rows, len(observation)).add_(self.bias)
        return SparseProduct.apply(self.weight, rows, columns, len(observation)) + self.bias
