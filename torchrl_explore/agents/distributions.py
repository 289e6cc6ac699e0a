"""Torch's distributions over actions, in fewer operations. On a small network those cost as much as its layers."""

import math

import torch
from torch import Tensor, distributions

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis. A CPU does it several times faster over the first, where the last is short."""
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)


def normal_log_prob(deviations: Tensor, std: Tensor) -> Tensor:
    """log N(x; mean, std²) of each entry, given `deviations` = (x − mean) / std."""
    return torch.addcmul(-LOG_ROOT_TWO_PI - std.log(), deviations, deviations, value=-0.5)


class Choice(distributions.Categorical):
    """A `Categorical` of finite logits."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = self._param = log_softmax(logits)
        self._num_events = logits.shape[-1]
        distributions.Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> Choice:  # type: ignore[override]
        return Choice(self.logits.expand(*batch_shape, -1))

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape != self.batch_shape:
            return super().log_prob(value)
        return self.logits.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.exp() * self.logits).sum(-1)


class Gaussian(distributions.Normal):
    def log_prob(self, value: Tensor) -> Tensor:
        return normal_log_prob((value - self.loc) / self.scale, self.scale)
