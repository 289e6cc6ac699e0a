"""Episodic memory: what each env has seen in its current episode, scored for a whole rollout at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from torchrl_explore.errors import require_positive
from torchrl_explore.modules.hashing import hash_observation
from torchrl_explore.state import Carrier

CHUNK_STEPS = 32
CHUNK_PAIRS = 2**20  # Query-entry pairs at a time on the CPU, so that they stay in cache and memory stays flat.


@dataclass
class Recall:
    """The memory that a chunk of `T` steps looks back on. The last `T` entries are those steps' own.

    Attributes:
        entries: `[envs, M, size]`, oldest first.
        visible: `[envs, T, M]`: the entry is from this step or an earlier one of the same episode.
    """

    entries: Tensor
    visible: Tensor


class EpisodicMemory(Carrier):
    """The latest `capacity` entries of each env's episode.

    A step stores what it started from and asks about where it arrived. So an episode's first observation is in
    memory, and its last is never carried into the next episode.
    """

    entries: Tensor
    lengths: Tensor

    def __init__(self, capacity: int = 1024) -> None:
        super().__init__()
        require_positive(capacity=capacity)
        self.capacity = capacity
        self.carry(entries=torch.float32, lengths=torch.int64)

    def forward(
        self, entries: Tensor, queries: Tensor, first: Tensor, ask: Callable[[Recall, Tensor], Tensor]
    ) -> Tensor:
        """Stores `entries` and returns `ask(recall, queries)`, which is run on chunks of envs and steps.

        Args:
            entries: `[envs, T, size]`.
            queries: `[envs, T, ...]`.
            first: `[envs, T]`, true where a step is the first of its episode.
        """
        if not len(self.lengths):
            self.entries, self.lengths = entries[:, :0], first.new_zeros(len(first), dtype=torch.int64)
        chunks = zip(*(value.split(CHUNK_STEPS, 1) for value in (entries, queries, first)), strict=True)
        return torch.cat([self._advance(stored, asked, starts, ask) for stored, asked, starts in chunks], 1)

    def _advance(
        self, entries: Tensor, queries: Tensor, first: Tensor, ask: Callable[[Recall, Tensor], Tensor]
    ) -> Tensor:
        kept = self.entries.shape[1]
        entries = torch.cat([self.entries, entries], 1)
        positions = torch.arange(entries.shape[1], device=entries.device)
        own = positions[kept:]
        start = own.where(first, kept - self.lengths[:, None]).cummax(1).values.maximum(own - self.capacity + 1)
        group = max(1, CHUNK_PAIRS // (len(own) * len(positions))) if entries.is_cpu else len(entries)
        past = positions <= own[:, None]
        answers = [
            ask(Recall(rows, (positions >= starts[..., None]) & past), asked)
            for rows, starts, asked in zip(entries.split(group), start.split(group), queries.split(group), strict=True)
        ]
        self.lengths = len(positions) - start[:, -1]
        self.entries = entries[:, len(positions) - int(self.lengths.max()) :]
        return torch.cat(answers)


def squared_distances(queries: Tensor, entries: Tensor) -> Tensor:
    """`[envs, T, size]` and `[envs, M, size]` to `[envs, T, M]`. Equal rows give exactly 0.

    Expanding the square is fast but cancels badly, so it runs in float64.
    """
    queries, entries = queries.double(), entries.double()
    query_norms, entry_norms = queries.square().sum(-1, keepdim=True), entries.square().sum(-1).unsqueeze(1)
    # What float32 rounding leaves between two embeddings of one observation counts as no distance.
    slack = 1e-10 * query_norms
    return torch.baddbmm(entry_norms, queries, entries.mT, alpha=-2).add_(query_norms - slack).float().clamp_min_(0)


class EpisodicCounter(nn.Module):
    """How often each step's next observation has occurred in its episode, that occurrence included."""

    def __init__(self, capacity: int = 1024) -> None:
        super().__init__()
        self.memory = EpisodicMemory(capacity)

    def forward(self, observation: tuple[Tensor, ...], next_observation: tuple[Tensor, ...], first: Tensor) -> Tensor:
        entries, queries = (hash_observation(value).unsqueeze(-1) for value in (observation, next_observation))
        return 1 + self.memory(
            entries, queries, first, lambda past, asked: count(past.visible & (past.entries.mT == asked))
        )


def count(flags: Tensor) -> Tensor:
    """How many of the last axis are true, as floats. Summing bytes is several times faster than summing bools."""
    return flags.view(torch.uint8).sum(-1, dtype=torch.int32).float()
