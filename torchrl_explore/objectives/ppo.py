"""TorchRL's clipped PPO loss, without its one wait for the device."""

from torch import Size, Tensor
from torch.distributions import Distribution
from torchrl.objectives import ClipPPOLoss


class AnalyticEntropyPPOLoss(ClipPPOLoss):
    """`ClipPPOLoss` reads back whether the entropy is finite, to fall back on sampling. An `Agent`'s always is."""

    def _get_entropy(self, dist: Distribution, adv_shape: Size) -> Tensor:
        return dist.entropy().unsqueeze(-1)
