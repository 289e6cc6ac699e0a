"""The readers of all of an observation's tensors, as one."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.repeatable_novelty.reader import Reader
from torchrl_explore.bonuses.repeatable_novelty.sightings import Sightings
from torchrl_explore.bonuses.steps import Steps, encode
from torchrl_explore.encoders.hashing import hash_observation
from torchrl_explore.state import Randomness

CLEAR = 0.7  # Statistics take in the arrivals whose gate is at least this share of the usual one.
PerReader = tuple[Tensor, ...]


class Views(NamedTuple):
    """Where each step started and arrived, each `[envs, T, ...]`.

    Attributes:
        start_hashes, arrival_hashes: of the codes.
        start_prints, arrival_prints: fingerprints, whose distances are about those of the scaled values.
        cues: for the gate.
    """

    starts: PerReader
    arrivals: PerReader
    arrival_codes: PerReader
    start_hashes: Tensor
    arrival_hashes: Tensor
    start_prints: Tensor
    arrival_prints: Tensor
    cues: Tensor


class Senses(nn.Module):
    projection: Tensor

    def __init__(self, readers: Sequence[Reader], fingerprint_size: int) -> None:
        super().__init__()
        self.readers = list(readers)
        self.sightings = [Sightings(reader.part_count, reader.slots, reader.rarity_power) for reader in readers]
        self.members = nn.ModuleList([*self.readers, *self.sightings])
        size = min(fingerprint_size, sum(reader.size for reader in readers))
        self.register_buffer("projection", torch.cat([reader.directions(size) for reader in readers]))
        self.least_radius = sum(reader.least_radius for reader in readers)

    def forward(self, steps: Steps) -> Views:
        starts, arrivals = zip(*(steps.embed(reader) for reader in self.readers), strict=True)
        cues = [encode(reader.cues, (starts[index], arrivals[index])) for index, reader in enumerate(self.readers)]
        codes, hashes, prints = self._describe(arrivals)
        _, fresh_hashes, fresh_prints = self._describe(tuple(values[steps.fresh][None] for values in starts))
        start_hashes, start_prints = steps.at_starts(hashes, fresh_hashes[0]), steps.at_starts(prints, fresh_prints[0])
        return Views(starts, arrivals, codes, start_hashes, hashes, start_prints, prints, torch.cat(cues, -1))

    def _describe(self, values: PerReader) -> tuple[PerReader, Tensor, Tensor]:
        """The codes, their hash and the fingerprint."""
        scaled = [reader.scaled(value) for reader, value in zip(self.readers, values, strict=True)]
        prints = (scaled[0] if len(scaled) == 1 else torch.cat(scaled, -1)) @ self.projection
        codes = tuple(reader.rounded(value) for reader, value in zip(self.readers, scaled, strict=True))
        return codes, hash_observation(codes), prints

    def tolerance(self) -> Tensor | float:
        return sum(reader.tolerance() for reader in self.readers)

    def rarities(self, views: Views, first: Tensor, trusted: Tensor) -> tuple[Tensor, Tensor]:
        """How rare each arrival is, and how much of that lies in parts that are new in its episode.

        Both are `[readers, envs, T]`.
        """
        prices = []
        for index, (reader, sightings) in enumerate(zip(self.readers, self.sightings, strict=True)):
            start = views.starts[index].transpose(0, 1)[first.T]
            parts = reader.parts(views.arrival_codes[index], views.arrivals[index])
            moved = reader.moved(views.starts[index], views.arrivals[index])
            whole, new = sightings(reader.parts_of(start), parts, first, trusted, moved)
            prices.append(torch.stack([whole, reader.part_worth * new]))
        whole, new = torch.stack(prices, 1)
        return whole, new

    def observe(self, steps: Steps, actions: Tensor, randomness: Randomness, count: bool) -> None:
        """Measures the readers' units and, with `count`, how often each part shows what."""
        gate = steps.saved["gate"]
        clear = gate >= CLEAR * gate.median()
        steps.saved.update(action=actions, trusted=clear, sound=clear & clear.roll(1, 1))
        for reader, sightings in zip(self.readers, self.sightings, strict=True):
            values = reader.observe(steps, randomness)
            if count:
                sightings.observe(reader.parts_of(values), steps.first.numel())
