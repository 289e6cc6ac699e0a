"""Takes envs out of step with each other, so that every batch holds every stage of an episode."""

import torch
from tensordict import TensorDictBase
from torchrl.data import Composite
from torchrl.envs import Transform

from torchrl_explore.envs.infos import infos_of
from torchrl_explore.envs.simulator import flag_spec

CUT_KEY = "cut_short"
LONGEST_WATCH = 10_000  # Steps. Longer episodes are left as they are.


def truncate(outcome: TensorDictBase, cut: torch.Tensor) -> torch.Tensor:
    """Ends the episodes at `cut`. Returns those of them that had not ended anyway."""
    cut = cut & ~outcome.get("done")
    outcome.update({key: outcome.get(key) | cut for key in ("done", "truncated")})
    return cut


class Stagger(Transform):
    """Once most envs reach their time limit together, cuts each one's next episode at a different point.

    Otherwise a batch shows only the starts of episodes, and the next only their middles, and the policy forgets one
    while it learns the other. A cut is a truncation. `"cut_short"` marks it, so that it counts in no figure.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps, self.watching = 0, True
        self.cuts: dict[int, list[int]] = {}  # The envs to cut at each step.

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self.steps += 1
        truncated = next_tensordict.get("truncated")
        cut = torch.zeros_like(truncated)
        if self.watching:
            self._watch(truncated)
        elif envs := self.cuts.pop(self.steps, None):
            cut[envs] = True
            cut = truncate(next_tensordict, cut)
            if (infos := infos_of(self.parent)) is not None:
                for env in cut.nonzero()[:, 0].tolist():
                    infos.drop(env)
        return next_tensordict.set(CUT_KEY, cut)

    def _watch(self, truncated: torch.Tensor) -> None:
        count = len(truncated)
        if 2 * int(truncated.sum()) > count:
            for env in range(1, count):
                self.cuts.setdefault(self.steps + max(1, env * self.steps // count), []).append(env)
        self.watching = not self.cuts and self.steps < LONGEST_WATCH

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        return tensordict_reset.set(CUT_KEY, torch.zeros_like(tensordict_reset.get("is_init")))

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        return observation_spec.set(CUT_KEY, flag_spec(observation_spec.shape[0]).to(observation_spec.device))
