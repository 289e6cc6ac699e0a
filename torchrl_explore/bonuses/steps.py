"""The view of a batch that a bonus works on: only what the agent saw and chose."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from torchrl_explore.encoders.inputs import chunk_rows
from torchrl_explore.state import Randomness


class Saved(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise KeyError(f"the batch has no '{name}' under 'bonus': score it with bonus(batch) before learning from it")


def rows_equal(left: tuple[Tensor, ...], right: tuple[Tensor, ...]) -> Tensor:
    """`[envs, T]`: whether two observations agree in every entry."""
    differ = torch.zeros(left[0].shape[:2], dtype=torch.bool, device=left[0].device)
    for ours, theirs in zip(left, right, strict=True) if differ.numel() else ():
        ours, theirs = (value.reshape(*differ.shape, -1) for value in (ours, theirs))
        if ours.dtype == torch.uint8 and ours.shape[-1] % 8 == 0:
            ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)
        step = chunk_rows(ours)
        differ |= torch.cat([(a != b).any(-1) for a, b in zip(ours.split(step), theirs.split(step), strict=True)])
    return ~differ


@dataclass
class Steps:
    """Transitions laid out as `[envs, T]`.

    Attributes:
        observation, next_observation: one tensor for each observation key. At an episode's end the next observation
            is its true last one.
        action: the action that the policy chose, as an index `[envs, T]` or a vector `[envs, T, size]`.
        first: true where a step does not continue the one before it. While scoring, that is an episode's start.
            In a loss it is also a window's start, or a row of a shuffled sample.
        saved: what scoring keeps for the loss, each `[envs, T, ...]`. It is stored under `"bonus"`.
        rewarded: where the env's reward was positive. Only a bonus with memory gets it, while scoring.
    """

    observation: tuple[Tensor, ...]
    next_observation: tuple[Tensor, ...]
    action: Tensor
    first: Tensor
    saved: Saved = field(default_factory=Saved)
    rewarded: Tensor | None = None

    @functools.cached_property
    def follows(self) -> Tensor:
        """`[envs, T − 1]`: whether each later step starts from the observation at which the one before it ended."""
        return rows_equal(
            tuple(value[:, 1:] for value in self.observation), tuple(value[:, :-1] for value in self.next_observation)
        )

    @functools.cached_property
    def fresh(self) -> tuple[Tensor, ...]:
        """The envs and times of the steps whose start is not the arrival before them."""
        return nn.functional.pad(~self.follows, (1, 0), value=True).nonzero(as_tuple=True)

    def at_starts(self, at_arrivals: Tensor, at_fresh_starts: Tensor) -> Tensor:
        """Something known of each arrival, `[envs, T, ...]`, and of each `fresh` start, for every start."""
        return at_arrivals.roll(1, 1).index_put_(self.fresh, at_fresh_starts)

    def embed(self, encoder: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        """`encoder` on the observations and on the next ones. Scoring encodes an observation that is both once."""
        if torch.is_grad_enabled() or self.first.shape[1] == 1:
            pairs = zip(self.observation, self.next_observation, strict=True)
            before, after = encode(encoder, tuple(torch.cat(pair) for pair in pairs)).chunk(2)
            return before, after
        after = encode(encoder, self.next_observation)
        return self.at_starts(after, encoder(*(value[self.fresh] for value in self.observation))), after

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """The sum of a bonus's terms. Where there are several, each is saved so that it can be logged."""
        if len(terms) > 1:
            self.saved.update(terms)
        return functools.reduce(torch.add, terms.values())

    def of_part(self, name: str) -> Steps:
        """The same steps, with only what the part `name` of a combined bonus saved."""
        prefix = f"{name}_"
        own = {key.removeprefix(prefix): value for key, value in self.saved.items() if key.startswith(prefix)}
        return replace(self, saved=Saved(own))

    def sample(self, randomness: Randomness, count: int) -> Steps:
        """Up to `count` steps at random, each as a row of its own."""
        picks = randomness.permutation(self.first.numel(), self.first.device)[:count, None]
        steps = self.at((picks // self.first.shape[1], picks % self.first.shape[1]))
        return replace(steps, first=torch.ones_like(steps.first))

    def at(self, index: Tensor | tuple[Tensor, Tensor]) -> Steps:
        """The envs, or the envs and times, at `index`."""
        return Steps(
            tuple(value[index] for value in self.observation),
            tuple(value[index] for value in self.next_observation),
            self.action[index],
            self.first[index],
            Saved({name: value[index] for name, value in self.saved.items()}),
        )


def encode(encoder: Callable[..., Tensor], observation: tuple[Tensor, ...]) -> Tensor:
    """Runs an encoder that expects one batch axis, as most users' own do, on `[envs, T, ...]`."""
    return encoder(*(value.flatten(0, 1) for value in observation)).unflatten(0, observation[0].shape[:2])
