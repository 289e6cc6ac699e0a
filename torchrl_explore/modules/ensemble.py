"""Several MLPs that run as one batched product."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class EnsembleMLP(nn.Module):
    """`[..., sizes[0]]`, concatenated from its arguments, to `[..., members, sizes[-1]]`."""

    def __init__(self, sizes: Sequence[int], members: int) -> None:
        super().__init__()
        self.members = members
        shapes = list(itertools.pairwise(sizes))
        self.weights = nn.ParameterList(torch.empty(members, i, o).uniform_(-1, 1) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.empty(members, 1, o).uniform_(-1, 1) / i**0.5 for i, o in shapes)

    def forward(self, *inputs: Tensor) -> Tensor:
        joined = torch.cat(inputs, -1)
        hidden = joined.flatten(0, -2).expand(self.members, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu() if depth else hidden, weight)
        return hidden.transpose(0, 1).unflatten(0, joined.shape[:-1])
