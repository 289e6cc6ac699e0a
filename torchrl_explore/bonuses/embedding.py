"""What the methods that work on inverse-dynamics features share."""

from typing import Any

from torch import Tensor, nn

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.modules.dynamics import inverse_loss


class EmbeddingBonus(Bonus):
    """A bonus on features φ that are trained to reveal the action between two observations.

    Args:
        embedding: observations to φ.
        inverse_model: (φ, φ′) to the logits of a discrete action, or to a continuous one.
    """

    def __init__(self, embedding: nn.Module, inverse_model: nn.Module, **options: Any) -> None:
        super().__init__(**options)
        self.embedding, self.inverse_model = embedding, inverse_model

    def inverse_loss(self, features: Tensor, next_features: Tensor, action: Tensor) -> Tensor:
        return inverse_loss(self.inverse_model(features, next_features), action, self.actions)
