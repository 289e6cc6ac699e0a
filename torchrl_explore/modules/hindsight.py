"""Curiosity in Hindsight (Jarrett et al., 2023): reconstruction in place of prediction."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchrl_explore.encoders.network import MLP, Network, mlp_network
from torchrl_explore.errors import require, require_choice, require_non_negative, require_positive
from torchrl_explore.modules.colored_noise import ColoredNoise
from torchrl_explore.modules.dynamics import Terms, squared_error
from torchrl_explore.state import Randomness, derive_seed, resolve_seed

CRITIC_ROWS = 2048  # Scored at a time: a pairwise critic holds K activations for each.


@dataclass(frozen=True, kw_only=True)
class HindsightOptions:
    """The options of `Hindsight.from_sizes`, and so of every bonus that is built on it.

    Args:
        hindsight_size: the size of z, and of the generator's noise.
        generator_gain: scales what the generator adds to its noise. Below 1 it slows the generator against the critic.
        critic: `dot`, which costs one pass a sample, or `pairwise`, which costs K. None removes it.
        lam: λ. Smaller values favour reconstruction over invariance.
        invariance_weight: multiplies the invariance in the bonus, but not in the losses. 1 is Eq. 18.
        negatives: K, the number of z that the critic chooses among, counting the sample's own.
        temperature: divides the critic's scores.
    """

    hindsight_size: int = 16
    generator_gain: float = 1.0
    critic: str | None = "dot"
    lam: float = 0.2  # The paper's 1 suits a pairwise critic. With a dot-product one it leaves more noise unexplained.
    invariance_weight: float = 1.0
    negatives: int = 32
    temperature: float = 0.5


class PairwiseCritic(nn.Module):
    """g(x, z) as one MLP, which costs K passes a sample."""

    def __init__(self, context_size: int, hindsight_size: int, hidden: list[int]) -> None:
        super().__init__()
        # The first layer splits into a part for each input, so neither is repeated K times.
        self.context, self.hindsight = nn.Linear(context_size, hidden[0]), nn.Linear(hindsight_size, hidden[0])
        self.rest = nn.Sequential(nn.ReLU(), MLP([*hidden, 1]))

    def forward(self, context: Tensor, own: Tensor, others: Tensor) -> Tensor:
        others = self.hindsight(others).expand(*own.shape[:-1], -1, -1)
        candidates = torch.cat([self.hindsight(own).unsqueeze(-2), others], -2)
        return self.rest(self.context(context).unsqueeze(-2) + candidates).squeeze(-1)


class DotProductCritic(nn.Module):
    """g(x, z) = u(x)·v(z) for unit vectors u and v, which costs one pass a sample."""

    def __init__(self, context_size: int, hindsight_size: int, hidden: list[int]) -> None:
        super().__init__()
        size = min(hidden[-1], 2 * hindsight_size)
        self.context, self.hindsight = MLP([context_size, *hidden, size]), MLP([hindsight_size, *hidden, size])

    def forward(self, context: Tensor, own: Tensor, others: Tensor) -> Tensor:
        query = nn.functional.normalize(self.context(context), dim=-1)
        own, others = (nn.functional.normalize(self.hindsight(z), dim=-1) for z in (own, others))
        return torch.cat([(query * own).sum(-1, keepdim=True), query @ others.T], -1)


class NoCritic(nn.Module):
    """g(x, z) = 0, which leaves z free to carry the whole outcome."""

    def forward(self, context: Tensor, own: Tensor, others: Tensor) -> Tensor:
        return own.new_zeros(*own.shape[:-1], 1 + len(others))


class Generator(nn.Module):
    """z = ε + gain·MLP(context, outcome, ε). It starts as nearly pure noise, which the critic accepts."""

    def __init__(self, sizes: list[int], gain: float) -> None:
        super().__init__()
        self.shift, self.gain = MLP(sizes), gain

    def forward(self, context: Tensor, outcome: Tensor, noise: Tensor) -> Tensor:
        return noise + self.gain * self.shift(context, outcome, noise)


CRITICS = {"pairwise": PairwiseCritic, "dot": DotProductCritic}


def invariance(scores: Tensor) -> Tensor:
    """Eq. 8: log(exp g₀ / mean_k exp g_k), for `[..., K]` scores with the sample's own first."""
    return scores.log_softmax(-1)[..., 0] + math.log(scores.shape[-1])


def reverse_gradient(value: Tensor) -> Tensor:
    """`value`, through which gradients flow back with the opposite sign."""
    return 2 * value.detach() - value


class Hindsight(nn.Module):
    """Explains away what could not have been foreseen, and leaves the error that learning can still remove.

    A generator sees the outcome and emits z. A reconstructor rebuilds the outcome from the context and z. A critic
    keeps z independent of the context, so z can carry noise but not what the context already determines. The bonus
    is Eq. 18: reconstruction / λ + invariance.

    Args:
        generator: (context, outcome, noise) to z.
        reconstructor: (context, z) to the outcome.
        critic: (context, z, K − 1 other z) to K scores, the sample's own first.
        noise_size, hindsight_size: of the generator's noise and of z.
        lam, invariance_weight, negatives, temperature: see `HindsightOptions`.
        normalize: compare unit vectors, as BYOL does.
    """

    bank: Tensor

    def __init__(
        self,
        generator: nn.Module,
        reconstructor: nn.Module,
        critic: nn.Module,
        *,
        noise_size: int,
        hindsight_size: int,
        lam: float = HindsightOptions.lam,
        invariance_weight: float = HindsightOptions.invariance_weight,
        negatives: int = HindsightOptions.negatives,
        temperature: float = HindsightOptions.temperature,
        normalize: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require_positive(lam=lam, temperature=temperature, hindsight_size=hindsight_size)
        require_non_negative(noise_size=noise_size, invariance_weight=invariance_weight)
        require(negatives >= 2, f"negatives must be 2 or more, not {negatives}")
        self.generator, self.reconstructor, self.critic = generator, reconstructor, critic
        self.noise_size, self.lam, self.temperature, self.normalize = noise_size, lam, temperature, normalize
        self.invariance_weight = invariance_weight
        seed = resolve_seed(seed)
        self.randomness = Randomness(derive_seed(seed, 0))
        self.noise = ColoredNoise(0, noise_size, block_length=1024, seed=derive_seed(seed, 1))
        # Scoring against a bank makes a step's bonus independent of the steps scored with it.
        self.register_buffer("bank", torch.zeros(negatives - 1, hindsight_size))

    @classmethod
    def from_sizes(
        cls,
        context_size: int,
        outcome_size: int,
        *,
        hidden: int = 128,
        layers: int = 1,
        normalize: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> Self:
        """MLPs of `layers` hidden layers, each `hidden` wide. `options` are those of `HindsightOptions`."""
        chosen = HindsightOptions(**options)
        if chosen.critic is not None:
            require_choice("critic", chosen.critic, CRITICS)
        size, widths = chosen.hindsight_size, [hidden] * layers
        require_positive(hidden=hidden, layers=layers, generator_gain=chosen.generator_gain, hindsight_size=size)
        generator = Generator([context_size + outcome_size + size, *widths, size], chosen.generator_gain)
        reconstructor = mlp_network(
            [context_size + size, *widths, outcome_size], ["context", "hindsight"], "reconstruction"
        )
        critic = CRITICS[chosen.critic](context_size, size, widths) if chosen.critic else NoCritic()
        return cls(
            Network(generator, ["context", "outcome", "noise"], ["hindsight"]),
            reconstructor,
            Network(critic, ["context", "hindsight", "other_hindsight"], ["scores"]),
            noise_size=size,
            hindsight_size=size,
            lam=chosen.lam,
            invariance_weight=chosen.invariance_weight,
            negatives=chosen.negatives,
            temperature=chosen.temperature,
            normalize=normalize,
            seed=seed,
        )

    @torch.no_grad()
    def score(self, context: Tensor, outcome: Tensor) -> Terms:
        """The two terms of Eq. 18 for `[envs, T, ..., size]` inputs, or `[count, size]` ones."""
        # z = generator(x, y, ε), for the context x and the outcome y
        hindsight = self._generate(context, outcome, self._noise_along_time(context.shape[:-1]))
        scores = self._scores_against_bank(context, hindsight)
        return {
            # ‖f(x, z) − y‖² / λ
            "reconstruction": self._reconstruction_error(context, hindsight, outcome) / self.lam,
            # log(exp g(x, z) / mean_k exp g(x, z_k))
            "invariance": self.invariance_weight * invariance(scores / self.temperature),
        }

    def losses(self, context: Tensor, outcome: Tensor) -> Terms:
        """Terms whose sum, minimised, plays the min-max game of Eq. 19. The outcome gets no gradient.

        Reconstruction trains the context, generator and reconstructor. Invariance is descended by the generator
        alone, so that the context cannot hide from the critic, and ascended by the critic.
        """
        outcome = outcome.detach()
        # z = generator(x, y, ε)
        noise = self.randomness.normal(*context.shape[:-1], self.noise_size, device=context.device)
        hindsight = self._generate(context, outcome, noise)
        # min over the generator and f of ‖f(x, z) − y‖² / λ
        reconstruction = self._reconstruction_error(context, hindsight, outcome) / self.lam
        # max over g, and min over the generator, of the invariance. Negating it serves g, and the reversed gradient
        # undoes that for the generator, so one pass of the critic trains both.
        opposed = reverse_gradient(hindsight)
        rows = opposed.flatten(0, -2)
        scores = self.critic(context.detach(), opposed, rows[self._pick_negatives(rows)])
        return {"reconstruction": reconstruction, "invariance": -invariance(scores / self.temperature)}

    @torch.no_grad()
    def observe(self, context: Tensor, outcome: Tensor) -> None:
        """Refreshes the bank of negatives from recent transitions, `[count, size]`."""
        picks = self._pick_negatives(context)
        noise = self.randomness.normal(len(picks), self.noise_size, device=context.device)
        self.bank.copy_(self._generate(context[picks], outcome[picks], noise))

    def _generate(self, context: Tensor, outcome: Tensor, noise: Tensor) -> Tensor:
        if self.normalize:  # The outcome's direction, with entries about as large as the noise's.
            outcome = nn.functional.normalize(outcome, dim=-1) * math.sqrt(outcome.shape[-1])
        return self.generator(context.detach(), outcome, noise)

    def _reconstruction_error(self, context: Tensor, hindsight: Tensor, outcome: Tensor) -> Tensor:
        return squared_error(self.reconstructor(context, hindsight), outcome, self.normalize)

    def _pick_negatives(self, rows: Tensor) -> Tensor:
        """The indices of K − 1 rows at random."""
        return (self.randomness.uniform(len(self.bank), device=rows.device) * len(rows)).long()

    def _noise_along_time(self, shape: torch.Size) -> Tensor:
        """ε for `[envs, T, ...]`, drawn one time step after another, so that a rollout in pieces gets the same."""
        noise = self.noise.sample(shape.numel())
        return noise.view(shape[1], shape[0], *shape[2:], self.noise_size).transpose(0, 1) if len(shape) > 1 else noise

    def _scores_against_bank(self, context: Tensor, hindsight: Tensor) -> Tensor:
        rows = zip(*(value.flatten(0, -2).split(CRITIC_ROWS) for value in (context, hindsight)), strict=True)
        return torch.cat([self.critic(*pair, self.bank) for pair in rows]).view(*context.shape[:-1], -1)
