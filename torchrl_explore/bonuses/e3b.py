"""E3B: Exploration via Elliptical Episodic Bonuses (Henaff et al., 2022)."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.embedding import EmbeddingBonus
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.errors import require_positive
from torchrl_explore.modules.dynamics import embedding_networks
from torchrl_explore.spaces import Spaces


class E3B(EmbeddingBonus):
    """r = φ′ᵀ C⁻¹ φ′, where C = ridge·I + Σ φφᵀ over the episode's observations so far."""

    has_memory = True
    inverse_covariance: Tensor

    def __init__(self, embedding: nn.Module, inverse_model: nn.Module, *, ridge: float = 0.1, **options: Any) -> None:
        super().__init__(embedding, inverse_model, **options)
        require_positive(ridge=ridge)
        self.ridge = ridge
        # In float32, thousands of rank-one updates leave a matrix that is no longer positive.
        self.carry(inverse_covariance=torch.float64)

    @classmethod
    def default_networks(
        cls, spaces: Spaces, *, architecture: str = "fast", features: int = 32, hidden: int = 64
    ) -> dict[str, Any]:
        return embedding_networks(spaces, features, hidden, architecture)[0]

    def score(self, steps: Steps) -> Tensor:
        pairs = torch.stack(steps.embed(self.embedding), 2).double()
        fresh = torch.eye(pairs.shape[-1], dtype=pairs.dtype, device=pairs.device) / self.ridge
        inverse = self.inverse_covariance.clone() if len(self.inverse_covariance) else fresh.repeat(len(pairs), 1, 1)
        bonuses = []
        for pair, first, any_first in zip(
            pairs.unbind(1), steps.first.unbind(1), steps.first.any(0).tolist(), strict=True
        ):
            if any_first:
                inverse[first] = fresh
            # Sherman–Morrison adds φ. One product with the old inverse serves both that and the score of φ′.
            solved = pair @ inverse
            gram = solved @ pair.mT
            gain = solved[:, :1] / (1 + gram[:, :1, :1])
            inverse.baddbmm_(solved[:, :1].mT, gain, alpha=-1)
            bonuses.append(gram)
        self.inverse_covariance = inverse
        grams = torch.stack(bonuses, 1)
        return grams[..., 1, 1] - grams[..., 0, 1].square() / (1 + grams[..., 0, 0])

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        return {"loss_inverse": self.inverse_loss(*steps.embed(self.embedding), steps.action)}
