"""One gradient step for an agent and its bonus on the same minibatch."""

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from torchrl_explore.bonuses.base import Bonus
from torchrl_explore.objectives.optimizer import Optimizer, backward


class Learner:
    """The agent's optimiser moves its weights, with any that the bonus shares. The bonus's own moves the rest."""

    def __init__(self, loss: LossModule, optimizer: Optimizer, bonus: Bonus) -> None:
        self.loss, self.optimizer, self.bonus, self.bonus_loss = loss, optimizer, bonus, bonus.loss
        self.weights = [weight for weight in loss.parameters() if weight.requires_grad]
        self.bonus_weights = bonus.own_parameters()

    def step(self, minibatch: TensorDictBase, train_bonus: bool) -> dict[str, Tensor]:
        train_bonus = train_bonus and bool(self.bonus_weights)
        report = dict(self.loss(minibatch).items())
        backward(report)
        if train_bonus:
            own = self.bonus_loss(minibatch)
            backward(own)
            report |= {f"bonus_{name}": value for name, value in own.items()}
        self.optimizer.step(self.weights)
        if train_bonus:
            self.bonus.optimizer.step(self.bonus_weights)
            self.bonus.after_step()
        return {name: value.detach() for name, value in report.items()}
