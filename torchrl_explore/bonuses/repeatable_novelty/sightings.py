"""Which parts each episode has seen, and how seldom they are seen at all."""

import torch
from torch import Tensor

from torchrl_explore.moments import RunningMoments
from torchrl_explore.state import Carrier

MEMORY_STEPS = 400_000  # Over which frequencies are averaged.
LEAST_FREQUENCY = 1e-4  # Whatever shows less often than this is equally rare.
MOST_RARITY = 10.0  # Noise is rarer than anything real, and must not outweigh a gate that is still learning.


class EpisodeTable(Carrier):
    """For each env's episode, a place for each of the `slots` things that each of `part_count` parts can show.

    A step costs the same however long its episode is.
    """

    offsets: Tensor
    seen: Tensor

    def __init__(self, part_count: int, slots: int) -> None:
        super().__init__()
        self.size = part_count * slots
        self.register_buffer("offsets", torch.arange(part_count) * slots, persistent=False)
        self.carry(seen=torch.bool)

    def mark(self, starts: Tensor, places: Tensor, first: Tensor, trusted: Tensor) -> Tensor:
        """Whether each of `places`, `[T, envs, part_count]`, was seen before in its episode."""
        if not len(self.seen):
            self.seen = first.new_zeros(first.shape[1], self.size)
        counts, known = first.sum(1).tolist(), []
        beginnings = zip(first.nonzero()[:, 1].split(counts), starts.split(counts), strict=True)
        for (envs, start), at, real in zip(beginnings, places, trusted.unsqueeze(-1), strict=True):
            if len(envs):
                self.seen.index_fill_(0, envs, False)
                self.seen[envs[:, None], start] = True
            known.append(self.seen.gather(1, at))
            self.seen.scatter_(1, at, known[-1] | real)
        return torch.stack(known)


class Sightings(EpisodeTable):
    """A thing's price is 1 / its frequency to the `power`, scaled so that a typical view's prices add up to 1."""

    counts: Tensor
    prices: Tensor

    def __init__(self, part_count: int, slots: int, power: float = 1.0) -> None:
        super().__init__(part_count, slots)
        self.power = power
        self.register_buffer("counts", torch.zeros(part_count, slots))
        self.register_buffer("prices", torch.full((part_count * slots,), 1 / part_count))
        self.typical = RunningMoments(momentum=0.9)

    def forward(
        self, starts: Tensor, parts: Tensor, first: Tensor, trusted: Tensor, moved: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The price of all the parts of each arrival, and of those that are new in its episode. Both are `[envs, T]`.

        Args:
            starts: `[count, part_count]`, of the first observation of each episode, in the order of `first.T`.
            parts: `[envs, T, part_count]`, of the arrivals.
            trusted: the arrivals whose parts count as seen afterwards. Noise must not use up what is real.
            moved: like `parts`, those that may count as new.
        """
        places = (parts + self.offsets).transpose(0, 1).contiguous()
        prices = self.prices.index_select(0, places.view(-1)).view_as(places)
        whole = prices.sum(-1)
        known = self.mark(starts + self.offsets, places, first.T, trusted.T)
        new = prices.masked_fill_(known if moved is None else known | ~moved.transpose(0, 1), 0).sum(-1)
        return whole.T.clamp_max(MOST_RARITY), new.T.clamp_max(MOST_RARITY)

    def observe(self, parts: Tensor, steps: int) -> None:
        """Takes in `[rows, part_count]`, a sample of a batch of `steps`."""
        if not len(parts):
            return
        places = parts + self.offsets
        counts = torch.bincount(places.view(-1), minlength=len(self.prices)).view_as(self.counts)
        self.counts.mul_(max(0.0, 1 - steps / MEMORY_STEPS)).add_(counts, alpha=steps / len(parts))
        frequency = self.counts / self.counts[0].sum()
        prices = (frequency + LEAST_FREQUENCY).pow_(-self.power)
        prices /= (prices * frequency).sum(1, keepdim=True)  # Each part has the same say, however much it can show.
        self.typical.update(prices.take(places).sum(1).median())
        torch.div(prices.view(-1), self.typical.mean.float(), out=self.prices)
