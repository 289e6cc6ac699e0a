"""BYOL-Explore (Guo et al., 2022) and BYOL-Hindsight (Jarrett et al., 2023)."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.options import take_options
from torchrl_explore.bonuses.steps import Steps, encode
from torchrl_explore.encoders.network import mlp_network
from torchrl_explore.errors import require_fraction, require_non_negative, require_positive
from torchrl_explore.modules.belief import Belief, restarts
from torchrl_explore.modules.dynamics import Predictor, feature_encoder
from torchrl_explore.modules.hindsight import Hindsight, HindsightOptions
from torchrl_explore.modules.memory import episode_ages
from torchrl_explore.spaces import Spaces


class Loops(NamedTuple):
    """The GRUs' states at each step t. An open loop's entry k began from the belief b_{t−k}."""

    closed_state: Tensor  # [envs, T, size]: what the closed loop took over from the step before.
    open_before: Tensor  # [envs, T, horizon, size]: before the action a_t. Entry 0 is b_t itself.
    open_after: Tensor  # The same after a_t.


class BYOLExplore(Bonus):
    """r = the sum of every open-loop error, up to `horizon` steps long, whose target is this step's next observation.

    The belief b_t starts an open-loop GRU that sees only actions. Each of its states predicts the embedding of the
    observation that it reaches, as given by a slowly moving copy of the belief's encoder. Open-loop states pass from
    one batch to the next and stop at an episode's end.

    Args:
        belief: the encoder and closed-loop GRU, which a policy may share (see `share_with`).
        action_embedding: action vector to the open loop's input.
        open_loop: a GRU cell of the belief's size.
        predictor: open-loop state to the target embedding, or a `Hindsight`.
        horizon: the most steps that an open loop looks ahead.
        target_momentum: what the target keeps of itself at each optimiser step.
        target_half_life: optimiser steps in which the target slows to half its speed. 0 keeps it constant.
        loss_weight: scales the loss against the agent's, which matters where they share weights.
        sequence_length: steps that gradients flow through.
    """

    has_memory = True
    state: Tensor
    open_states: Tensor
    age: Tensor

    def __init__(
        self,
        belief: Belief,
        action_embedding: nn.Module,
        open_loop: nn.Module,
        predictor: nn.Module,
        *,
        horizon: int = 8,
        target_momentum: float = 0.99,
        target_half_life: int = 0,
        loss_weight: float = 5.0,
        sequence_length: int = 16,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require_positive(horizon=horizon, loss_weight=loss_weight, sequence_length=sequence_length)
        require_fraction(target_momentum=target_momentum)
        require_non_negative(target_half_life=target_half_life)
        self.belief, self.action_embedding, self.open_loop = belief, action_embedding, open_loop
        self.predictor = predictor if isinstance(predictor, Hindsight) else Predictor(predictor, normalize=True)
        self.target = copy.deepcopy(belief.encoder).requires_grad_(False)
        self.horizon, self.target_momentum, self.loss_weight = horizon, target_momentum, loss_weight
        self.sequence_length, self.target_half_life, self.updates = sequence_length, target_half_life, 0
        self.carry(state=torch.float32, open_states=torch.float32, age=torch.int64)

    @classmethod
    def default_networks(
        cls,
        spaces: Spaces,
        *,
        belief: Belief | None = None,
        architecture: str = "fast",
        features: int = 32,
        belief_size: int = 64,
        action_size: int = 16,
        hidden: int = 128,
        layers: int = 1,
        standardize_images: bool = True,
    ) -> dict[str, Any]:
        """A belief, an open loop and a predictor.

        Args:
            belief: a policy's, to share. It then replaces the options of the encoder, and `belief_size`.
            belief_size: the state size of both GRUs.
            action_size: the size of the action's embedding.
            layers: the number of hidden layers in each MLP.
            standardize_images: where the observation has an image, standardise each entry by its running mean and
                deviation. Otherwise a still background outweighs what moves, and all targets collapse to one point.
        """
        require_positive(belief_size=belief_size, action_size=action_size, hidden=hidden, layers=layers)
        if belief is None:
            standardize = standardize_images and any(space.is_image for space in spaces.observations.values())
            encoder = feature_encoder(spaces, features, hidden, architecture, standardize)
            belief = Belief(encoder, encoder.size, spaces.action, belief_size)
        return {
            "belief": belief,
            "action_embedding": mlp_network([spaces.action.size, action_size], ["action_vector"], "action_embedding"),
            "open_loop": nn.GRUCell(action_size, belief.size),
            "predictor": mlp_network([belief.size, *[hidden] * layers, belief.features], ["context"], "prediction"),
        }

    def score(self, steps: Steps) -> Tensor:
        loops = self._unroll(steps, *self._carried_states(steps))
        self._carry_on(steps, loops)
        context, target, within_episode = self._predictions_to_make(steps, loops)
        # r_t = Σ_k ‖g(b_{t−k, k+1}) − target(o_{t+1})‖², between unit vectors
        terms = self.predictor.score(context, target)
        return steps.total({name: (term * within_episode).sum(-1) for name, term in terms.items()})

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        context, target, within_episode = self._replay(steps)
        # L = the mean of those same errors over t and k
        terms, scale = self.predictor.losses(context, target), self.loss_weight / within_episode.sum()
        losses = {f"loss_{name}": scale * (term * within_episode).sum() for name, term in terms.items()}
        # Near 0 when the targets have collapsed to one point.
        spread = nn.functional.normalize(target[:, :, 0].flatten(0, 1), dim=-1).var(0, correction=0).sum()
        return losses | {"target_spread": spread}

    def _unroll(self, steps: Steps, closed_state: Tensor, open_states: Tensor) -> Loops:
        """Runs both GRUs. The given states, `[envs, T, ...]`, stand in wherever a step has none before it."""
        restart = restarts(steps.first)
        # b_t = GRU(b_{t−1}, encoder(o_t), a_{t−1})
        features = encode(self.belief.encoder, steps.observation)
        closed_state, belief = self.belief(features, steps.action, closed_state, restart)
        action = self.action_embedding(self.actions.as_vector(steps.action)).flatten(0, 1)

        # b_{t, 0} = b_t
        before, after = [belief], []
        for k in range(self.horizon):
            # b_{t−k, k+1} = GRU(b_{t−k, k}, a_t), for all t at once
            after.append(self.open_loop(action, before[k].flatten(0, 1)).view_as(belief))
            if k + 1 < self.horizon:
                # The loop that has just taken a_{t−1} takes a_t next.
                from_previous_step = after[k].roll(1, 1)
                before.append(torch.where(restart.unsqueeze(-1), open_states[:, :, k], from_previous_step))
        return Loops(closed_state, torch.stack(before, 2), torch.stack(after, 2))

    def _predictions_to_make(self, steps: Steps, loops: Loops) -> tuple[Tensor, Tensor, Tensor]:
        """For each step and open loop: the predictor's context, its target, and whether it began in this episode."""

        def for_each_loop(value: Tensor) -> Tensor:
            return value.unsqueeze(2).expand(-1, -1, self.horizon, -1)

        context = loops.open_after
        if isinstance(self.predictor, Hindsight):
            context = torch.cat([loops.open_before, for_each_loop(self.actions.as_vector(steps.action))], -1)
        with torch.no_grad():
            target = for_each_loop(encode(self.target, steps.next_observation))
        steps_back = torch.arange(self.horizon, device=target.device)
        return context, target, steps_back <= steps.saved["age"].unsqueeze(-1)

    def _replay(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
        """`_predictions_to_make` for scored steps, from the states that scoring saved."""
        return self._predictions_to_make(steps, self._unroll(steps, steps.saved["state"], steps.saved["open_states"]))

    def _carried_states(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """States for `_unroll`: the last batch's where its episode goes on, and zeros at every episode's start."""
        shape, device = steps.first.shape, steps.first.device
        closed_state = torch.zeros(*shape, self.belief.state_size, device=device)
        open_states = torch.zeros(*shape, self._loops_carried, self.belief.size, device=device)
        if len(self.state):
            goes_on = ~steps.first[:, 0]
            closed_state[:, 0] = self.state * goes_on[:, None]
            open_states[:, 0] = self.open_states * goes_on[:, None, None]
        return closed_state, open_states

    def _carry_on(self, steps: Steps, loops: Loops) -> None:
        """Saves each step's states for the loss, and keeps the last step's for the next batch."""
        earlier = self.age if len(self.age) else self.age.new_zeros(len(steps.first))
        age, count = episode_ages(steps.first, earlier), self._loops_carried
        steps.saved.update(age=age, state=loops.closed_state, open_states=loops.open_before[:, :, -count:])
        self.state = self.belief.next_state(loops.open_before[:, -1, 0], steps.action[:, -1])
        self.open_states, self.age = loops.open_after[:, -1, :count].clone(), age[:, -1] + 1

    @property
    def _loops_carried(self) -> int:
        """The oldest loop ends at each step. At a horizon of 1 it is kept anyway, so that no entry is empty."""
        return max(1, self.horizon - 1)

    def take_in(self, steps: Steps) -> None:
        super().take_in(steps)
        # An agent that shares the belief measures its inputs, and the target must read them in the same units.
        for target, online in zip(self.target.buffers(), self.belief.encoder.buffers(), strict=True):
            target.copy_(online)

    @torch.no_grad()
    def after_step(self) -> None:
        slowing = 0.5 ** (self.updates / self.target_half_life) if self.target_half_life else 1
        # target ← α·target + (1 − α)·encoder
        for target, online in zip(self.target.parameters(), self.belief.encoder.parameters(), strict=True):
            target.lerp_(online, (1 - self.target_momentum) * slowing)
        self.updates += 1

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        self.updates = int(state)


class BYOLHindsight(BYOLExplore):
    """BYOL-Explore whose predictor is a `Hindsight` over (the open-loop state before the action, the action).

    Its defaults are tuned for short runs in small worlds, such as the paper's maze. `preset=paper` has the paper's.
    """

    more_options = (HindsightOptions,)

    def __init__(
        self,
        belief: Belief,
        action_embedding: nn.Module,
        open_loop: nn.Module,
        predictor: nn.Module,
        *,
        horizon: int = 1,
        target_half_life: int = 300,  # A target that settles keeps rare things, such as coins, from being shed.
        sequence_length: int = 4,
        lr: float = 2e-3,
        **options: Any,
    ) -> None:
        options |= {"horizon": horizon, "target_half_life": target_half_life, "sequence_length": sequence_length}
        super().__init__(belief, action_embedding, open_loop, predictor, lr=lr, **options)

    @classmethod
    def default_networks(
        cls,
        spaces: Spaces,
        *,
        features: int = 16,  # With more than z has, a layer of noise is not explained away.
        belief_size: int = 16,
        hidden: int = 96,
        layers: int = 1,
        lam: float = 0.1,
        generator_gain: float = 0.1,
        invariance_weight: float = 0.05,
        **options: Any,
    ) -> dict[str, Any]:
        # The critic lags on rare states. So the generator is slowed, and invariance counts little in the bonus.
        own: dict[str, Any] = {"lam": lam, "generator_gain": generator_gain, "invariance_weight": invariance_weight}
        own |= take_options(options, HindsightOptions)
        options |= {"features": features, "belief_size": belief_size}
        networks = super().default_networks(spaces, hidden=hidden, layers=layers, **options)
        sizes = networks["belief"].state_size, networks["belief"].features
        hindsight = Hindsight.from_sizes(*sizes, hidden=hidden, layers=layers, normalize=True, **own)
        return networks | {"predictor": hindsight}

    def take_in(self, steps: Steps) -> None:
        super().take_in(steps)
        context, target, within_episode = self._replay(steps.sample(self.randomness, 256))
        self.predictor.observe(context[within_episode], target[within_episode])
