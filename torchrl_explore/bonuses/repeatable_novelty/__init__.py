"""RepeatableNovelty: reward what is new in this episode, if it would happen again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.repeatable_novelty.cells import CellReader
from torchrl_explore.bonuses.repeatable_novelty.failures import FailureRates
from torchrl_explore.bonuses.repeatable_novelty.frontier import Frontier
from torchrl_explore.bonuses.repeatable_novelty.reader import Reader
from torchrl_explore.bonuses.repeatable_novelty.repeats import Repeats
from torchrl_explore.bonuses.repeatable_novelty.scenery import Scenery
from torchrl_explore.bonuses.repeatable_novelty.senses import Senses, Views
from torchrl_explore.bonuses.repeatable_novelty.vectors import VectorReader
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.encoders.network import mlp_network
from torchrl_explore.errors import require, require_fraction, require_non_negative, require_positive
from torchrl_explore.modules.counter import EpisodicCounter
from torchrl_explore.spaces import Spaces

ACTION_GAIN = 8.0  # One discrete action must weigh about as much as all the cues, or a TV is found out too slowly.
AVERSION_POWER = 8  # Only an action that nearly never repeats is penalised, not one that is sticky or slippery.
TRUSTED = 0.25  # An arrival whose gate is lower than this is taken for noise.
RELIABLE = 0.75  # The quantile of a batch's chances at which the gate is fully open.
LEAST_CHANCE = 0.02  # Where nothing at all repeats, smaller chances tell no steps apart.


class RepeatableNovelty(Bonus):
    """r = g² × (new view × its rarity + √(rarity of its new parts)) − aversion, where "new" means in this episode.

    The gate g is the learned chance that the outcome would repeat. Whenever the agent takes the same action from the
    same view twice in an episode, the two outcomes agree or they do not. That labels the step for free, and g is a
    classifier of those labels. Noise does not repeat, so g falls to 0 for it.

    Args:
        readers: turn the observation's tensors into values and parts.
        gate: (the readers' cues, action vector) to the logit of g.
        gate_power: the power of g in the bonus. 0 switches the gate off.
        aversion: the penalty for an action whose outcome never repeats. At 0 a TV is ignored, but not avoided.
        lifelong: weigh what is new by how rare it is over training. False makes all things equally rare.
        part_weight: of the term for new parts. 0 pays for whole views alone.
        scenery: where the camera is found to glide, as in first person, pay for new colours, not new views and parts.
        frontier: pay for the places that the fewest episodes have reached, instead of for new views and parts. It
            suits pictures of one world that all episodes share, such as an Atari game.
        milestones: with `frontier`, each positive reward of the env makes known places worth another visit.
        floor_quantile: the noise floor is this quantile of the squared distances from each arrival to the nearest
            earlier view of its episode, in the recent batch where that is least.
        radius_scale: two views are the same within this many times the noise floor. 0 matches exactly.
        window: the latest steps of an episode that are compared by distance. Older views match if they round alike.
        capacity: the most steps of an episode whose views are remembered at all, which bounds an endless one's memory.
        fingerprint_size: the dimensions of the random projection in which views are compared.
    """

    has_memory = True
    best_chance: Tensor

    def __init__(
        self,
        readers: Sequence[Reader],
        gate: nn.Module,
        *,
        gate_power: float = 2.0,
        aversion: float = 1.0,
        lifelong: bool = True,
        part_weight: float = 1.0,
        scenery: bool = True,
        frontier: bool = False,
        milestones: bool = False,
        floor_quantile: float = 0.1,
        radius_scale: float = 3.0,
        window: int = 512,
        capacity: int | None = 100_000,
        fingerprint_size: int = 48,
        lr: float = 3e-2,
        **options: Any,
    ) -> None:
        super().__init__(lr=lr, **options)
        require_non_negative(
            gate_power=gate_power, aversion=aversion, part_weight=part_weight, radius_scale=radius_scale
        )
        require_fraction(floor_quantile=floor_quantile)
        require_positive(window=window, fingerprint_size=fingerprint_size)
        self.gate, self.gate_power, self.aversion, self.lifelong = gate, gate_power, aversion, lifelong
        self.part_weight, self.radius_scale = part_weight, radius_scale
        self.senses = Senses(readers, fingerprint_size)
        self.cell_readers = [reader for reader in readers if isinstance(reader, CellReader)]
        require(
            not frontier or len(self.cell_readers) == len(readers),
            "frontier=true reads images and grids, and this observation has a vector: leave it out, or choose the keys",
        )
        self.frontier = Frontier(sum(reader.size for reader in readers), milestones) if frontier else None
        images, window = (
            [reader for reader in self.cell_readers if reader.space.is_image],
            min(window, capacity or window),
        )
        self.scenery = Scenery(images, window) if scenery and images and not frontier else None
        self.visits = EpisodicCounter(capacity)
        self.repeats = Repeats(window, floor_quantile)
        self.failure_rates = FailureRates(self.actions)
        self.register_buffer("best_chance", torch.tensor(0.5))

    @classmethod
    def default_networks(cls, spaces: Spaces, *, hidden: int = 32) -> dict[str, Any]:
        """
        Args:
            hidden: the width of the gate's hidden layer.
        """
        require_positive(hidden=hidden)
        observations = dict(enumerate(spaces.observations.values()))
        cells = {
            at: space for at, space in observations.items() if space.is_image or space.is_grid or space.categorical
        }
        vectors = {at: space for at, space in observations.items() if at not in cells}
        readers: list[Reader] = [CellReader(at, space, spaces.action.size) for at, space in cells.items()]
        readers += [VectorReader(vectors, spaces.action.size)] if vectors else []
        sizes = [sum(reader.cue_count for reader in readers) + spaces.action.size, hidden, 1]
        return {"readers": readers, "gate": mlp_network(sizes, ["cues", "action_vector"], "logit")}

    def score(self, steps: Steps) -> Tensor:
        views, action = self.senses(steps), self._action(steps)

        # Has this step been taken before, and did the same thing happen? Continuous actions never match, so all do.
        radius = self.radius_scale * self.repeats.noise_floor + self.senses.least_radius
        kind = action.float() if self.actions.discrete else torch.zeros_like(action[..., 0])
        past = self.repeats(views.start_prints, kind, views.arrival_prints, steps.first, radius)
        agreed = past.repeated * (past.difference <= 2 * radius + self.senses.tolerance())
        steps.saved.update(cues=views.cues, nearest=past.nearest, repeated=past.repeated, agreement=agreed)

        # The gate is relative to the most reliable steps, so that noise which no choice avoids does not close it.
        chance = self._logit(steps).sigmoid()
        gate = ((chance + LEAST_CHANCE) / (self.best_chance + LEAST_CHANCE)).clamp_max(1)
        gate = self.failure_rates.bound(gate, action)
        trusted = (gate > TRUSTED) | (self.gate_power == 0)

        if self.frontier is not None:
            novelty = steps.saved["frontier"] = self.frontier.worth(self.cell_readers, steps, trusted)
        else:
            novelty = self._novelty(steps, views, past.nearest > radius, trusted)

        failing, unavoidable = self.failure_rates(action), self.failure_rates.least()
        penalty = (failing**AVERSION_POWER - unavoidable**AVERSION_POWER).clamp_min(0)
        steps.saved["gate"] = gate
        return gate**self.gate_power * novelty - self.aversion * penalty

    def _novelty(self, steps: Steps, views: Views, far: Tensor, trusted: Tensor) -> Tensor:
        """`far` marks the arrivals that are beyond the radius of all the episode's earlier views."""
        new_view = far & (self.visits.count(views.start_hashes, views.arrival_hashes, steps.first) == 1)
        rarity, new_parts = self.senses.rarities(views, steps.first, trusted)
        whole = new_view * rarity.mean(0)
        if self.scenery is not None:
            images = [self.senses.readers.index(reader) for reader in self.scenery.readers]
            steps.saved["scenery"] = self.scenery([views.arrivals[index] for index in images], steps.first)
            if self.scenery.glides:
                whole, new_parts[images] = steps.saved["scenery"], 0
        steps.saved.update(novel=new_view.float(), rarity=rarity.mean(0), new_parts=new_parts.mean(0))
        return whole + self.part_weight * steps.saved["new_parts"].sqrt()

    def take_in(self, steps: Steps) -> None:
        action = self._action(steps)
        self.best_chance.copy_(self._logit(steps).sigmoid().quantile(RELIABLE))
        self.repeats.observe(steps.saved["nearest"])
        self.failure_rates.observe(action, steps.saved["repeated"], steps.saved["agreement"])
        steps.saved["gate"] = self.failure_rates.bound(steps.saved["gate"], action)
        counts_parts = self.lifelong and self.frontier is None
        self.senses.observe(steps, self.actions.as_vector(action), self.randomness, count=counts_parts)
        if self.scenery is not None:
            self.scenery.observe(steps)
        if self.frontier is not None and self.lifelong:
            self.frontier.observe()

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        repeated = steps.saved["repeated"]
        errors = nn.functional.binary_cross_entropy_with_logits(
            self._logit(steps), steps.saved["agreement"], reduction="none"
        )
        return {
            "loss_gate": (errors * repeated).sum() / repeated.sum().clamp_min(1),
            "noise_floor": self.repeats.noise_floor,
        }

    def _logit(self, steps: Steps) -> Tensor:
        action = self.actions.as_vector(self._action(steps))
        return self.gate(steps.saved["cues"], action * (ACTION_GAIN if self.actions.discrete else 2)).squeeze(-1)

    def _action(self, steps: Steps) -> Tensor:
        """An index, or a continuous action as the env takes it, from −1 to 1 in each dimension."""
        if self.actions.low is None or self.actions.high is None:
            return steps.action
        low, high = (bound.nan_to_num(posinf=1, neginf=-1) for bound in (self.actions.low, self.actions.high))
        centre, radius = (value.to(steps.action.device) for value in ((high + low) / 2, (high - low).abs() / 2))
        return ((steps.action - centre) / radius.clamp_min(1e-12)).clamp(-1, 1)
