"""The sum or product of two bonuses: `first + second`, `first * second`."""

import dataclasses
from collections.abc import Iterator

from torch import Tensor, nn

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.bonuses.steps import Saved, Steps
from torchrl_explore.errors import require, require_choice


class Combined(Bonus):
    """Two raw bonuses added or multiplied, and trained together with the first one's optimiser settings.

    Args:
        weights: of the two in a sum. Raw bonuses differ widely in scale.
    """

    def __init__(
        self, first: Bonus, second: Bonus, operation: str = "sum", weights: tuple[float, float] = (1.0, 1.0)
    ) -> None:
        require_choice("operation", operation, ("sum", "product"))
        require(first is not second, "combine two separate bonuses: one object would advance its memory twice")
        require(
            (first.observation_keys, first.action_key) == (second.observation_keys, second.action_key),
            "combined bonuses must read the same observation and action keys",
        )
        shared = (
            "actions",
            "observation_keys",
            "action_key",
            "lr",
            "epochs",
            "minibatch_size",
            "max_grad_norm",
            "seed",
        )
        super().__init__(**{name: getattr(first, name) for name in shared})
        self.parts = nn.ModuleDict({"first": first, "second": second})
        self.operation, self.weights = operation, weights
        self.has_memory = first.has_memory or second.has_memory
        self.sequence_length = max(first.sequence_length, second.sequence_length)
        self._shared = first._shared + second._shared
        self.to(first.ended.device)

    def _views(self, steps: Steps) -> Iterator[tuple[str, Bonus, Steps]]:
        """Each part, with the steps as it alone saved them."""
        for name, part in self.parts.items():
            assert isinstance(part, Bonus)
            own = {
                key.removeprefix(f"{name}_"): value for key, value in steps.saved.items() if key.startswith(f"{name}_")
            }
            yield name, part, dataclasses.replace(steps, saved=Saved(own))

    def score(self, steps: Steps) -> Tensor:
        values = []
        for (name, part, view), weight in zip(self._views(steps), self.weights, strict=True):
            steps.saved[name] = part.score(view).float()
            steps.saved.update({f"{name}_{key}": value for key, value in view.saved.items()})
            values.append(weight * steps.saved[name])
        return values[0] + values[1] if self.operation == "sum" else values[0] * values[1]

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        return {
            f"{key}_{name}": value
            for name, part, view in self._views(steps)
            for key, value in part.losses(view).items()
        }

    def take_in(self, steps: Steps) -> None:
        for _, part, view in self._views(steps):
            part.take_in(view)

    def after_step(self) -> None:
        for part in self.parts.values():
            part.after_step()  # type: ignore[operator]
