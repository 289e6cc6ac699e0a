"""The best policy of a run, which can be far better than its last."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from torchrl_explore.agents.policies import BEST_POLICY_FILE, policy_state
from torchrl_explore.checkpoints import Damaged, read_state, write_state
from torchrl_explore.recipes.run.folder import RunFolder

Figures = dict[str, float]


class BestPolicy:
    """Holds a copy of the weights that did best so far. A tie goes to the later ones.

    Args:
        evaluate: plays the run's evaluation episodes with `policy` as it is at that moment.
        protocol: the `eval.*` settings, without which two evaluations cannot be compared.
    """

    def __init__(self, policy: nn.Module, folder: Path, evaluate: Callable[[], Figures], protocol: Any) -> None:
        self.policy, self.path, self.evaluate, self.protocol = policy, folder / BEST_POLICY_FILE, evaluate, protocol
        self.weights: dict[str, Any] | None = None
        self.frames = 0
        self.training_return: float | None = None
        self.figures: Figures | None = None
        self.compared_at = 0  # The frames of the last policy that was compared by evaluation.
        self.unsaved = False

    def consider_training(self, frames: int, recent_return: float | None) -> None:
        """The policy that has just collected a batch, by the return of its latest episodes."""
        if recent_return is not None and (self.training_return is None or recent_return >= self.training_return):
            self._take(frames, recent_return, None)

    def consider_evaluated(self, frames: int, recent_return: float | None, figures: Figures) -> None:
        """The policy that has just been evaluated, against the best on the same episodes."""
        if self.weights is not None and frames == self.compared_at:
            # Evaluating a run again, perhaps under other noise, must not replace the policy that was chosen.
            self.figures = figures if self.frames == frames else self.figures
            return
        self.compared_at, self.unsaved = frames, True
        if (
            self.weights is None
            or self._held_up(frames, figures)
            or figures["eval_return"] >= self._figures()["eval_return"]
        ):
            self._take(frames, recent_return, figures)

    def _held_up(self, frames: int, figures: Figures) -> bool:
        """Whether the policy is one update on from the best and no worse than that was, which saves an evaluation."""
        margin = 2 * figures["eval_return_std"] / math.sqrt(figures["eval_episodes"])
        return self.frames == frames and figures["eval_return"] + margin >= (self.training_return or 0)

    def summary(self) -> Figures:
        return {"best_frames": self.frames} | {f"best_{name}": value for name, value in self._figures().items()}

    def _take(self, frames: int, training_return: float | None, figures: Figures | None) -> None:
        self.weights, self.unsaved = copy.deepcopy(self.policy.state_dict()), True
        self.frames, self.training_return, self.figures = frames, training_return, figures

    def _figures(self) -> Figures:
        if self.figures is None:
            assert self.weights is not None
            current = copy.deepcopy(self.policy.state_dict())
            self.policy.load_state_dict(self.weights)
            try:
                self.figures, self.unsaved = self.evaluate(), True
            finally:
                self.policy.load_state_dict(current)
        return self.figures

    def save(self) -> None:
        if self.unsaved:
            evidence = {name: getattr(self, name) for name in ("training_return", "figures", "protocol", "compared_at")}
            policy = policy_state(self.policy) | {"weights": self.weights}
            write_state(self.path, {"policy": policy, "frames": self.frames, "evidence": evidence})
            self.unsaved = False

    def load(self) -> None:
        if not self.path.exists():
            return
        try:
            state = read_state(self.path)
            evidence, self.frames, self.weights = state["evidence"], state["frames"], state["policy"]["weights"]
        except Damaged, KeyError:
            return RunFolder.set_aside(self.path)
        self.training_return, self.compared_at = evidence["training_return"], evidence["compared_at"]
        self.figures = evidence["figures"] if evidence["protocol"] == self.protocol else None
