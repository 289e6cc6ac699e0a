"""How near a step comes to the edge of all that the agent has reached, in a world that every episode shares."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchrl_explore.bonuses.repeatable_novelty.cells import LEVELS, CellReader, wrapped
from torchrl_explore.bonuses.repeatable_novelty.sightings import EpisodeTable
from torchrl_explore.bonuses.steps import Steps

CODES = LEVELS + 1  # Rounding reaches both ends of the range. Higher codes wrap round.
RANK = 3  # One or two rare pairs are a new pose in an old place. A new place has more.


class Frontier(EpisodeTable):
    """Prices what a pair of parts shows by √(1 / the share of episodes that have seen it) − 1.

    Each part is paired with one other, drawn at random. A sprite is then seen together with bits of the background,
    which tell one room from the next. A step is worth the third dearest of its pairs that are new in its episode.

    Args:
        milestones: also pair each part with the number of rewards that the episode has had. After a key or a sword,
            known places are then worth a second visit.
    """

    pairs: Tensor
    counts: Tensor
    episodes: Tensor
    uncounted: Tensor
    begun: Tensor
    rewards: Tensor

    def __init__(self, part_count: int, milestones: bool = False) -> None:
        # The number of rewards is read as one more part, after the last.
        partners = [torch.randperm(part_count), *([torch.full((part_count,), part_count)] if milestones else [])]
        super().__init__(part_count * len(partners), CODES**2)
        owners = torch.arange(part_count).repeat(len(partners))
        self.register_buffer("pairs", torch.stack([owners, torch.cat(partners)]))
        self.register_buffer("counts", torch.zeros(self.size))
        self.register_buffer("episodes", torch.zeros(()))
        # Scoring learns nothing, so what it finds waits here for `observe`.
        self.carry(uncounted=torch.float32, begun=torch.float32)
        self.carry(rewards=torch.int64)  # How many each env's episode has had.

    def forward(self, starts: Tensor, codes: Tensor, first: Tensor, trusted: Tensor, rewarded: Tensor) -> Tensor:
        """The worth of each arrival, `[envs, T]`. The arguments are those of `Sightings`, with codes for parts."""
        at_starts = self._places(starts, starts.new_zeros(len(starts)))
        places = self._places(codes.transpose(0, 1), self._rewards_so_far(first, rewarded).T)
        new = ~self.mark(at_starts, places, first.T, trusted.T)
        self._note(torch.cat([at_starts.flatten(), places[new & trusted.T.unsqueeze(-1)]]), len(starts))
        fewest = self.counts.take(places).where(new, torch.inf).topk(min(RANK, len(self.offsets)), largest=False)
        return (((self.episodes + 1) / (fewest.values[..., -1].T + 1)).sqrt() - 1).clamp_min(0)

    def worth(self, readers: Sequence[CellReader], steps: Steps, trusted: Tensor) -> Tensor:
        sides = zip(*(steps.embed(reader.whole_codes) for reader in readers), strict=True)
        starts, codes = (torch.cat(side, -1) for side in sides)
        rewarded = torch.zeros_like(trusted) if steps.rewarded is None else steps.rewarded
        return self(starts.transpose(0, 1)[steps.first.T], codes, steps.first, trusted, rewarded)

    def _rewards_so_far(self, first: Tensor, rewarded: Tensor) -> Tensor:
        total = rewarded.cumsum(1) + (self.rewards[:, None] if len(self.rewards) else 0)
        counts = total - (total - rewarded.long()).where(first, 0).cummax(1).values
        self.rewards = counts[:, -1].clone()
        return counts

    def _places(self, codes: Tensor, rewards: Tensor) -> Tensor:
        parts = torch.cat([codes, rewards.unsqueeze(-1) % CODES], -1)
        own, partner = (parts.flatten(0, -2).index_select(1, index) for index in self.pairs)
        places = wrapped(partner.add_(own, alpha=CODES), CODES**2).add_(self.offsets)
        return places.view(*rewards.shape, len(self.offsets))

    def _note(self, places: Tensor, episodes: int) -> None:
        if not len(self.uncounted):
            self.uncounted, self.begun = torch.zeros_like(self.counts), self.counts.new_zeros(1)
        self.uncounted.index_add_(0, places, self.counts.new_ones(len(places)))
        self.begun += episodes

    def observe(self) -> None:
        """Counts all that has been scored since the last call."""
        if len(self.uncounted):
            self.counts += self.uncounted
            self.episodes += self.begun[0]
            self.uncounted.zero_()
            self.begun.zero_()
