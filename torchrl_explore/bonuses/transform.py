"""A bonus as a TorchRL transform: its keys, and one way of scoring for a collector, an env and a replay buffer."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import Composite, TensorSpec, Unbounded
from torchrl.envs import Compose, EnvBase, Transform

from torchrl_explore.bonuses.episodes import EpisodeTracker, out_of_sequence
from torchrl_explore.bonuses.last_observations import require_no_fillers, require_true_ends
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.declared_layouts import transforms_in
from torchrl_explore.devices import beside, moved_by_a_collector
from torchrl_explore.errors import SettingError, require
from torchrl_explore.precision import full_precision
from torchrl_explore.spaces import ActionSpace
from torchrl_explore.transforms import placement
from torchrl_explore.transforms.noise import reset_mask

TAKEN_KEYS = ("reward", "done", "terminated", "truncated", "chosen_action", "bonus")


class BonusTransform(EpisodeTracker, Transform):
    """Turns TensorDicts into `Steps`, and writes what `score` makes of them. `Bonus` describes the arguments."""

    has_memory = False  # Whether scoring carries anything through time.
    sequence_length = 0  # How many consecutive steps the loss wants in each row of a minibatch, if it needs any.
    in_keys: list[NestedKey]
    out_keys: list[NestedKey]

    def __init__(
        self,
        actions: ActionSpace | TensorSpec,
        in_keys: placement.Keys,
        out_keys: placement.Keys,
        action_key: NestedKey,
    ) -> None:
        super().__init__(in_keys=placement.step_keys(in_keys), out_keys=placement.step_keys(out_keys))
        self.actions = actions if isinstance(actions, ActionSpace) else ActionSpace.from_spec(actions)
        self.action_key = unravel_key(action_key)
        require(self.in_keys, "in_keys must name at least one observation")
        require(len(self.out_keys) == 1, f"a bonus writes one entry, but out_keys is {self.out_keys}")
        require(
            self.out_keys[0] not in (*self.in_keys, self.action_key, *TAKEN_KEYS),
            f"out_keys={self.out_keys} would overwrite another entry of the batch: choose a new name",
        )
        self.track(len(self.in_keys))
        self._knows_batched_env = self._has_scored = False
        self._blank: dict[str, Tensor] | None = None

    def score(self, steps: Steps) -> Tensor:
        """The bonus, `[envs, T]`. May advance memory and write `steps.saved`, but learns nothing."""
        raise NotImplementedError

    @property
    def observation_keys(self) -> Sequence[NestedKey]:
        return self.in_keys

    @property
    def saved_key(self) -> NestedKey:
        """Where `steps.saved` goes in a batch."""
        return placement.saved_key(self.out_keys[0])

    @property
    def batch_keys(self) -> list[NestedKey]:
        """The entries of a batch that the loss may read."""
        own = [*self.in_keys, self.saved_key]
        return [*own, *(unravel_key(("next", key)) for key in own), self.action_key, "chosen_action"]

    def check_env(self, env: EnvBase) -> None:
        """Refuses an env that loses its episodes' last observations. `from_env` calls it."""
        require_true_ends(env)
        self._knows_batched_env |= bool(env.batch_size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in_keys={self.in_keys}, out_keys={self.out_keys})"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A bonus on a GPU stays there when a collector moves its `postproc`. The batches come to it instead."""
        if not self.ended.is_cpu and self.parent is None and moved_by_a_collector():
            return self
        return super()._apply(fn, recurse)

    # On a batch.

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Scores `[*envs, T]` transitions."""
        unknown_env = tensordict.ndim > 1 and not self._knows_batched_env
        require_no_fillers(tensordict, self.in_keys, unknown_env=unknown_env)
        # A bonus inside an env leaves its key at the root too, where it holds the value of the step before.
        key = self.out_keys[0]
        if not self._has_scored and all(tensordict.get(place, None) is not None for place in (key, ("next", key))):
            raise self._shared_key_error("a bonus inside the env")
        scorer = self._scratch_copy() if placement.is_placeholder(tensordict) else self
        reward, saved = scorer._score_batch(tensordict)
        tensordict.set(("next", key), reward)
        if saved:
            scored_in_env = tensordict.get(("next", self.saved_key), None) is not None
            (tensordict["next"] if scored_in_env else tensordict).update({self.saved_key: saved})
        return tensordict

    def read(self, batch: TensorDictBase) -> Steps:
        """Scored transitions, whole or as a minibatch, with what scoring saved."""
        batch = beside(batch, self.ended)
        steps = self._transitions(batch)
        # Inside an env the entries lie under "next", and those at the root are the step before's.
        for key in (self.saved_key, ("next", self.saved_key)):
            for name, value in batch.get(key, {}).items():
                if isinstance(value, Tensor):  # The rest are the groups of other bonuses.
                    steps.saved[name] = value.reshape((*steps.first.shape, *value.shape[batch.ndim :]))
        if self.sequence_length:
            steps.first = steps.saved["episode_start"] | out_of_sequence(steps.saved["step"])
        return steps

    @torch.no_grad()
    def _score_batch(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        home, batch = batch["next", self.in_keys[0]].device, beside(batch, self.ended)
        steps = self._transitions(batch)
        if self.has_memory:
            steps.first = self.episode_starts(steps, batch)
            if (env_reward := batch.get(("next", "reward"), None)) is not None:
                steps.rewarded = (env_reward > 0).reshape(*steps.first.shape, -1).any(-1)
        reward = self.score_steps(steps).reshape(*batch.shape, 1)
        saved = {name: value.reshape((*batch.shape, *value.shape[2:])).to(home) for name, value in steps.saved.items()}
        return reward.to(home), saved

    def score_steps(self, steps: Steps) -> Tensor:
        """`score`, for a caller that has no TensorDict and marks episode starts itself. Call it without gradients."""
        if self.has_memory and self.sequence_length:
            steps.saved.update(episode_start=steps.first, step=self.number_steps(steps))
        if not self._has_scored:
            self._has_scored = True
        with full_precision(self.ended.device):
            return self.score(steps).float()

    def _transitions(self, batch: TensorDictBase) -> Steps:
        length = batch.shape[-1] if batch.ndim else 1

        def get(key: NestedKey) -> Tensor:
            value = batch[key]
            return value.reshape(-1, length, *value.shape[batch.ndim :])

        action = self.actions.read(get("chosen_action" if "chosen_action" in batch else self.action_key))
        return Steps(
            tuple(get(key) for key in self.in_keys),
            tuple(get(("next", key)) for key in self.in_keys),
            action,
            first=torch.ones(action.shape[:2], dtype=torch.bool, device=action.device),
        )

    def _scratch_copy(self) -> Self:
        scratch = copy.deepcopy(Transform.clone(self))
        scratch.forget()
        return scratch

    # Among other transforms, and in a replay buffer.

    def set_container(self, container: Transform | EnvBase) -> None:
        if isinstance(container, Compose):
            chain = transforms_in(placement.outermost_compose(container))
            writers = [one for one in chain if isinstance(one, BonusTransform) and one.saved_key == self.saved_key]
            if len(writers) > 1:
                if container.transforms[-1] is self:  # `append` has added it already, and would leave it there.
                    del container.transforms[-1]
                raise self._shared_key_error(type(writers[writers[0] is self]).__name__)
        super().set_container(container)

    def _shared_key_error(self, other: str) -> SettingError:
        return SettingError(
            f"{type(self).__name__} and {other} both write {self.out_keys[0]!r}, so one would be lost: "
            "give each its own out_keys, or combine them as first + second"
        )

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Changes nothing. A replay buffer calls it on `extend`, which is the first chance to refuse."""
        if self.has_memory:
            placement.refuse_replay_buffer(self, "has memory")
        return tensordict

    # Inside an env.

    def _check_batched_worker_compat(self) -> None:
        raise placement.worker_error(self)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        step = tensordict.select(*self.in_keys, self.action_key, "chosen_action", strict=False)
        step.set("next", next_tensordict.select(*self.in_keys, "done", "reward", strict=False))
        reward, saved = self._score_batch(step.unsqueeze(-1))
        next_tensordict.set(self.out_keys[0], reward.squeeze(-1))
        group = self.saved_key
        return next_tensordict.update({(group, name): value.squeeze(step.ndim) for name, value in saved.items()})

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        if placement.in_torchrl_worker():
            raise placement.worker_error(self)
        mask = reset_mask(tensordict)
        if mask is None:
            self.forget()
        elif len(self.ended):
            self.ended = self.ended | mask.reshape(-1)
        shape = tensordict_reset.shape
        return tensordict_reset.update({key: blank.new_zeros((*shape, *blank.shape)) for key, blank in self._blanks()})

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        if self.out_keys[0] in observation_spec.keys(True):
            raise self._shared_key_error("the env")
        # A second reward key would break `env.reward_key`, so the bonus is declared as an observation.
        for key, blank in self._blanks():
            shape = (*observation_spec.shape, *blank.shape)
            observation_spec[key] = Unbounded(shape, dtype=blank.dtype, device=observation_spec.device)
        return observation_spec

    def _blanks(self) -> list[tuple[NestedKey, Tensor]]:
        """One step's worth of each entry that scoring writes, found by scoring a fake step with a copy."""
        if self._blank is None:
            env: EnvBase = self.parent
            self.check_env(env)
            self._blank = self._scratch_copy()._score_batch(env.fake_tensordict().reshape(-1)[:1].unsqueeze(-1))[1]
        device, group = self.ended.device, self.saved_key
        saved = [(unravel_key((group, name)), value[0, 0].to(device)) for name, value in self._blank.items()]
        return [(self.out_keys[0], torch.zeros(1, device=device)), *saved]
