"""One gradient step for an agent and its bonus on the same minibatch."""

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.objectives.imitation import SelfImitation
from torchrl_explore.objectives.optimizer import Optimizer, backward, windows


class Learner:
    """The agent's optimiser moves its weights, with any that the bonus shares. The bonus's own moves the rest.

    Args:
        sequence_length: the consecutive steps that the agent's loss wants in a row, or 0 if it needs none.
        imitation: its loss is added to the agent's.
    """

    def __init__(
        self,
        loss: LossModule,
        optimizer: Optimizer,
        bonus: Bonus,
        *,
        sequence_length: int = 0,
        imitation: SelfImitation | None = None,
    ) -> None:
        self.loss, self.optimizer, self.bonus, self.bonus_loss = loss, optimizer, bonus, bonus.loss
        self.weights = [weight for weight in loss.parameters() if weight.requires_grad]
        self.bonus_weights = bonus.own_parameters()
        self.sequence_length, self.imitation = sequence_length, imitation

    @property
    def window(self) -> int:
        """The steps in a row of a minibatch. The loss that wants fewer gets the rows cut again."""
        return max(1, self.sequence_length, self.bonus.sequence_length)

    def step(self, minibatch: TensorDictBase, train_bonus: bool) -> dict[str, Tensor]:
        train_bonus = train_bonus and bool(self.bonus_weights)
        report = dict(self.loss(cut(minibatch, self.sequence_length)).items())
        report |= self.imitation.loss() if self.imitation else {}
        backward(report)
        if train_bonus:
            own = self.bonus_loss(cut(minibatch, self.bonus.sequence_length))
            backward(own)
            report |= {f"bonus_{name}": value for name, value in own.items()}
        self.optimizer.step(self.weights)
        if train_bonus:
            self.bonus.optimizer.step(self.bonus_weights)
            self.bonus.after_step()
        return {name: value.detach() for name, value in report.items()}


def cut(rows: TensorDictBase, length: int) -> TensorDictBase:
    return windows(rows, length) if 0 < length < rows.shape[-1] else rows
