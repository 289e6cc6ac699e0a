"""An actor and two value heads on one trunk or two, feed-forward or recurrent."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, distributions, nn

from torchrl_explore.action_mask import ActionMask
from torchrl_explore.agents.distributions import Choice, Gaussian, log_softmax, normal_log_prob
from torchrl_explore.encoders.encoder import Encoder
from torchrl_explore.encoders.network import Network, init_orthogonal
from torchrl_explore.modules.belief import Belief
from torchrl_explore.moments import RunningMoments
from torchrl_explore.spaces import Spaces

LEAST_VALUE_SCALE = 1e-2
MASKED_LOGIT = -1e9  # Its probability is exactly 0, and unlike −∞ it leaves entropy, KL and their gradients finite.


class Agent(TensorDictModuleBase):
    """A policy for collectors and `env.rollout`, and the actor of `ClipPPOLoss(agent, agent.critic, functional=False)`.

    One pass writes the action, `"action_log_prob"`, `"logits"` and the extrinsic and intrinsic `"state_value"`. It
    samples, unless TorchRL's exploration type is set to a deterministic one. It never takes an action that the env's
    `"action_mask"` forbids.

    Args:
        encoder: observations to features.
        critic_encoder: one of the same size for the values, which then cannot disturb the actor's features.
        recurrent_size: of a GRU after the encoder, or 0. Its state travels under `"recurrent_state"` and is cleared
            where `"is_init"` is set, so the env needs no primer.
        value_momentum: rescale the value heads by PopArt (van Hasselt et al., 2016), with this momentum.
    """

    action_centre: Tensor
    action_radius: Tensor

    def __init__(
        self,
        spaces: Spaces,
        encoder: Encoder,
        *,
        critic_encoder: Encoder | None = None,
        recurrent_size: int = 0,
        value_momentum: float | None = None,
    ) -> None:
        super().__init__()
        self.spaces, self.actions, self.action_key = spaces, spaces.action, spaces.action_key
        self.encoder, self.mask = encoder, ActionMask(spaces)
        init_orthogonal(encoder)
        self.critic_encoder = critic_encoder
        if critic_encoder is not None:
            init_orthogonal(critic_encoder)
        self.belief = Belief(encoder, encoder.size, self.actions, recurrent_size) if recurrent_size else None
        # The heads also see the current features, so a memory that has learned nothing yet costs nothing.
        size = encoder.size + recurrent_size
        self.policy_head, self.value_head = nn.Linear(size, self.actions.size), nn.Linear(size, 2)
        init_orthogonal(self.policy_head, 0.01)
        init_orthogonal(self.value_head, 0.1)
        self.value_moments = None if value_momentum is None else RunningMoments((2,), momentum=value_momentum)
        self.critic = Network(self.value_head, ["_hidden"], ["state_value"])
        self.clips_actions = False
        if self.actions.low is not None and self.actions.high is not None:
            self.clips_actions = bool((self.actions.high - self.actions.low).isfinite().all())
            self.log_std = nn.Parameter(torch.zeros(self.actions.size))
            centre, radius = (self.actions.high + self.actions.low) / 2, (self.actions.high - self.actions.low) / 2
            self.register_buffer("action_centre", centre.nan_to_num(0, 0, 0))
            self.register_buffer("action_radius", radius.where(radius > 0, 1).nan_to_num(1, 1, 1))
        self.observation_keys = list(spaces.observations)
        self.in_keys = [*self.observation_keys, *(["is_init"] if self.belief else [])]
        self.out_keys = [self.action_key, "action_log_prob", "logits", "state_value"]
        self.out_keys += ["previous_state", "recurrent_state"] if self.belief else []
        self.training_keys = [*self.in_keys, self.action_key, "action_log_prob", "logits", "advantage", "value_target"]
        self.training_keys += ["previous_state"] if self.belief else []
        self.training_keys += [key for key in self.mask.keys if key not in self.in_keys]  # Where the env has them.
        self.log_prob_keys, self.dist_sample_keys = ["action_log_prob"], [self.action_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        state = None
        if self.belief is not None:
            fresh = tensordict["is_init"]
            state = tensordict.get("recurrent_state", None)
            state = (
                fresh.new_zeros((*tensordict.shape, self.belief.state_size)).float()
                if state is None
                else state * ~fresh
            )
        hidden = self._hidden_at(tensordict, state)
        logits = self._logits(hidden, tensordict)
        action, log_prob = self._act(logits, greedy=interaction_type() not in (None, InteractionType.RANDOM))
        if self.belief is not None:
            tensordict.set("previous_state", state)
            tensordict.set("recurrent_state", self.belief.next_state(hidden[..., self.encoder.size :], action))
        tensordict.set(self.action_key, self.actions.write(action)).set("action_log_prob", log_prob)
        return tensordict.set("logits", logits).set("state_value", self.values_of(self._for_critic(hidden, tensordict)))

    def get_dist(self, tensordict: TensorDictBase) -> distributions.Distribution:
        """The policy on collected steps, `[rows, T]` if recurrent. Leaves the trunk's output for `critic`."""
        if self.clips_actions:  # A deviation past the bounds adds entropy on paper only, and would grow for ever.
            self.log_std.data.clamp_(max=0)
        hidden = self.encoder(*(tensordict[key] for key in self.observation_keys))
        if self.belief is not None:
            action, fresh = self.actions.read(tensordict[self.action_key]), tensordict["is_init"].squeeze(-1)
            hidden = torch.cat([hidden, self.belief(hidden, action, tensordict["previous_state"], fresh)[1]], -1)
        tensordict.set("_hidden", self._for_critic(hidden, tensordict))
        return self.distribution(self._logits(hidden, tensordict))

    def distribution(self, logits: Tensor) -> distributions.Distribution:
        if self.actions.one_hot:
            return distributions.OneHotCategorical(logits=logits, validate_args=False)
        if self.actions.discrete:
            return Choice(logits)
        mean, std = (part.reshape(*logits.shape[:-1], *self.actions.shape) for part in logits.chunk(2, -1))
        normal = Gaussian(mean, std, validate_args=False)
        return distributions.Independent(normal, len(self.actions.shape), validate_args=False)

    def overshoot(self, policy: distributions.Distribution) -> Tensor:
        """By row, the square of how much further than one deviation the mean lies out of bounds, in half ranges.

        At one deviation an action is nearly at full strength, and one sample in six is still not clipped.
        """
        assert self.actions.low is not None and self.actions.high is not None
        mean, std = (value.reshape(*policy.batch_shape, -1) for value in (policy.mean, policy.stddev.detach()))
        low, high = (bound.to(mean.device) for bound in (self.actions.low, self.actions.high))
        return ((mean - mean.detach().clamp(low - std, high + std)) / self.action_radius).square().sum(-1)

    def next_value(self, steps: TensorDictBase) -> Tensor:
        """The values of the next observations of collected steps."""
        hidden = self._hidden_at(steps["next"], steps.get("recurrent_state", None))
        return self.values_of(self._for_critic(hidden, steps["next"]))

    @torch.no_grad()
    def rescale_targets(self, batch: TensorDictBase) -> None:
        """Under PopArt, adapts the heads to `"value_target"` and rewrites it in their units. Values are preserved."""
        if self.value_moments is not None:
            old_mean, old_scale = self._value_units()
            self.value_moments.update(batch["value_target"])
            mean, scale = self._value_units()
            self.value_head.weight.mul_((old_scale / scale).unsqueeze(1))
            self.value_head.bias.mul_(old_scale).add_(old_mean - mean).div_(scale)
            batch.set("value_target", (batch["value_target"] - mean) / scale)

    def _value_units(self) -> tuple[Tensor, Tensor]:
        assert self.value_moments is not None
        return self.value_moments.mean.float(), self.value_moments.std.float().clamp_min(LEAST_VALUE_SCALE)

    def values_of(self, hidden: Tensor) -> Tensor:
        values = self.value_head(hidden)
        if self.value_moments is None:
            return values
        mean, scale = self._value_units()
        return torch.addcmul(mean, values, scale)

    def _hidden_at(self, tensordict: TensorDictBase, state: Tensor | None) -> Tensor:
        features = self.encoder(*(tensordict.get(key) for key in self.observation_keys))
        if self.belief is None or state is None:
            return features
        belief = self.belief.step(features.reshape(-1, features.shape[-1]), state.reshape(-1, state.shape[-1]))
        return torch.cat([features, belief.reshape(*features.shape[:-1], -1)], -1)

    def _for_critic(self, hidden: Tensor, tensordict: TensorDictBase) -> Tensor:
        """`hidden`, with the critic's own features in place of the actor's if it has any. A memory stays shared."""
        if self.critic_encoder is None:
            return hidden
        own = self.critic_encoder(*(tensordict.get(key) for key in self.observation_keys))
        return own if self.belief is None else torch.cat([own, hidden[..., self.encoder.size :]], -1)

    def _logits(self, hidden: Tensor, tensordict: TensorDictBase) -> Tensor:
        """Logits of a discrete action, or the mean and then the standard deviation of a continuous one."""
        output = self.policy_head(hidden)
        if (legal := self.mask.legal(tensordict)) is not None:
            return output.where(legal, MASKED_LOGIT)
        if self.actions.discrete:
            return output
        radius = self.action_radius
        std = (self.log_std.exp() * radius).expand_as(output)
        return torch.cat([torch.addcmul(self.action_centre, radius, output), std], -1)

    def _act(self, logits: Tensor, greedy: bool) -> tuple[Tensor, Tensor]:
        if not self.actions.discrete:
            mean, std = logits.chunk(2, -1)
            action = (mean if greedy else torch.addcmul(mean, std, torch.randn_like(mean))).detach()
            return action, normal_log_prob((action - mean) / std, std).sum(-1)
        # The Gumbel trick, because building a distribution costs more than the whole network at each step.
        log_probs = log_softmax(logits)
        scores = logits if greedy else logits - torch.empty_like(logits).exponential_().log_()
        action = scores.argmax(-1, keepdim=True)
        return action.squeeze(-1), log_probs.gather(-1, action).squeeze(-1)
