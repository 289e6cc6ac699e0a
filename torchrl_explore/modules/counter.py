"""Exact counts of observations within each env's episode, at a cost that does not grow with the episode."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrl_explore.encoders.hashing import hash_observation
from torchrl_explore.errors import require_positive
from torchrl_explore.state import Carrier

SAVED_AS = ("memory.entries", "memory.lengths")  # A checkpoint holds the hashes as an `EpisodicMemory` would.


class Tally:
    """How often each value occurs among those added, or among the latest `capacity` of them."""

    def __init__(self, capacity: int | None, values: Iterable[int] = ()) -> None:
        self.capacity = capacity
        self.counts: dict[int, int] = {}
        self.latest: deque[int] = deque()
        for value in values:
            self.add(value)

    def add(self, value: int) -> None:
        self.counts[value] = self.counts.get(value, 0) + 1
        if self.capacity is not None:
            self.latest.append(value)
            if len(self.latest) > self.capacity:
                oldest = self.latest.popleft()
                if left := self.counts.pop(oldest) - 1:
                    self.counts[oldest] = left

    def values(self) -> list[int]:
        """What to add to an empty tally to get this one."""
        return list(self.latest) or [value for value, count in self.counts.items() for _ in range(count)]


class EpisodicCounter(Carrier):
    """N: how often each step's next observation has occurred in its episode, that occurrence included.

    Args:
        capacity: count among only this many of the latest steps.
    """

    def __init__(self, capacity: int | None = None) -> None:
        super().__init__()
        if capacity is not None:
            require_positive(capacity=capacity)
        self.capacity = capacity
        self.tallies: dict[int, Tally] = {}

    def forward(self, observation: tuple[Tensor, ...], next_observation: tuple[Tensor, ...], first: Tensor) -> Tensor:
        return self.count(hash_observation(observation), hash_observation(next_observation), first)

    def count(self, departures: Tensor, arrivals: Tensor, first: Tensor) -> Tensor:
        """The same, from the observations' hashes."""
        rollouts = torch.stack([departures, arrivals, first.long()], 1)
        visits = []
        for env, rollout in enumerate(rollouts.tolist()):
            tally = self.tallies.get(env) or Tally(self.capacity)
            for departure, arrival, starts_episode in zip(*rollout, strict=True):
                if starts_episode:
                    tally = Tally(self.capacity)
                tally.add(departure)
                visits.append(1 + tally.counts.get(arrival, 0))
            self.tallies[env] = tally
        return torch.from_numpy(np.array(visits, np.float32)).to(first.device).view(first.shape)

    def clear(self) -> None:
        self.tallies = {}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        episodes = [torch.tensor(tally.values())[:, None] for tally in self.tallies.values()]
        lengths = torch.tensor([len(episode) for episode in episodes], dtype=torch.int64)
        entries = lengths.new_empty(0)
        if episodes:
            entries = torch.nn.utils.rnn.pad_sequence(episodes, batch_first=True, padding_side="left")
        destination.update({prefix + name: value for name, value in zip(SAVED_AS, (entries, lengths), strict=True)})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        keys = [prefix + name for name in SAVED_AS]
        if absent := [key for key in keys if key not in state_dict]:
            _metadata, _strict, missing_keys, *_ = args
            missing_keys.extend(absent)
            return
        entries, lengths = (state_dict[key] for key in keys)
        self.tallies = {
            env: Tally(self.capacity, entries[env, -length:, 0].tolist()) for env, length in enumerate(lengths.tolist())
        }
