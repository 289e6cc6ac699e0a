"""The base class of every bonus, and sums and products of two. `docs/write-a-bonus.md` states what they guarantee."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec
from torchrl.envs import EnvBase
from torchrl.objectives import LossModule

from torchrl_explore.bonuses.last_observations import require_true_ends
from torchrl_explore.bonuses.options import keyword_options, take_options
from torchrl_explore.bonuses.parts import PartOptimizers, SettingOfParts
from torchrl_explore.bonuses.steps import Steps
from torchrl_explore.bonuses.transform import BonusTransform
from torchrl_explore.encoders.encoder import Encoder
from torchrl_explore.envs.foreign import torchrl_specs
from torchrl_explore.errors import SettingError, require, require_choice, require_non_negative, require_positive
from torchrl_explore.layout import Statement
from torchrl_explore.objectives.minibatches import take_rows
from torchrl_explore.objectives.optimizer import Optimizer, windows
from torchrl_explore.precision import full_precision
from torchrl_explore.spaces import ActionSpace, Spaces
from torchrl_explore.state import Randomness, derive_seed, resolve_seed, seeded
from torchrl_explore.transforms.placement import BONUS_KEY, Keys, step_keys

FROM_THE_ENV = {"actions", "in_keys", "out_keys", "observation_keys", "action_key"}
Reader = Callable[[TensorDictBase], Steps]


class BonusLoss(LossModule):
    """A bonus's loss. Minimise the sum of its `loss_*` entries; the others are for logging."""

    def __init__(self, bonus: Bonus) -> None:
        super().__init__()
        self.bonus = bonus

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return TensorDict(self.bonus.losses(self.bonus.read(tensordict)), [])


class FixesOptions(abc.ABCMeta):
    """Notes which options a finished bonus does not read again, so that assigning one cannot pass for a change."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        bonus = super().__call__(*arguments, **options)
        bonus._fixed_options = {"seed"} | bonus.options().keys() - set(dir(bonus))
        return bonus


class Bonus(BonusTransform, metaclass=FixesOptions):
    """Writes an exploration bonus to `("next", "intrinsic_reward")`, as a collector's `postproc`, in an env, or
    (without memory) on a replay buffer.

    A method implements `score`, and as it needs them `default_networks`, `losses`, `take_in` and `after_step`.

    Args:
        actions: the action spec of one env.
        in_keys: the observation tensors that the networks take, in order. `observation_keys` means the same.
        out_keys: one key, under `"next"`, for the bonus.
        lr: the learning rate of the bonus's own optimiser.
        epochs: how often a batch is gone through to learn from it.
        minibatch_size: the steps in each minibatch of `update`.
        max_grad_norm: a longer gradient is shortened to this.
        seed: seeds the bonus's own generator and, in `from_env`, its weights. None draws a seed from torch.
    """

    # Where `default_networks` hands options on, the functions or dataclasses that name them.
    more_options: ClassVar[Sequence[Callable[..., Any]]] = ()

    def __init__(
        self,
        *,
        actions: ActionSpace | TensorSpec,
        in_keys: Keys | None = None,
        out_keys: Keys = BONUS_KEY,
        observation_keys: Sequence[NestedKey] | None = None,
        action_key: NestedKey = "action",
        lr: float = 1e-3,
        epochs: int = 1,
        minibatch_size: int = 256,
        max_grad_norm: float = 5.0,
        seed: int | None = None,
    ) -> None:
        if observation_keys is not None:
            require(in_keys is None, "give in_keys or observation_keys, not both")
            in_keys = observation_keys if isinstance(observation_keys, str) else list(observation_keys)
        super().__init__(actions, "observation" if in_keys is None else in_keys, out_keys, action_key)
        require_positive(lr=lr, max_grad_norm=max_grad_norm)
        self.epochs, self.minibatch_size, self.seed = epochs, minibatch_size, resolve_seed(seed)
        self.randomness = Randomness(derive_seed(self.seed, 1))
        self.optimizer = Optimizer(lr, max_grad_norm)
        self._shared: list[nn.Module] = []

    # What a method implements, besides `score`.

    @classmethod
    def default_networks(cls, spaces: Spaces) -> dict[str, Any]:
        """Constructor arguments built from the env's spaces. Its keyword options are options of `from_env`.

        Args:
            architecture: the encoder's layers: one of the architectures in `docs/observations.md`.
            features: the size of an observation's embedding.
            hidden: the width of the hidden layers.
        """
        return {}

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        """Scalars: `loss_*` to minimise, and others to log. Never touches memory."""
        return {}

    def take_in(self, steps: Steps) -> None:
        """Updates statistics from a scored batch."""
        encoders = {id(module.inputs[0]): module for module in self.modules() if isinstance(module, Encoder)}
        for encoder in encoders.values():
            encoder.observe(*steps.next_observation)

    def after_step(self) -> None:
        """Runs after each optimiser step, to move EMA targets."""

    # Building.

    @classmethod
    def options(cls) -> dict[str, inspect.Parameter]:
        """Every option of `from_env`, by name."""
        constructors = [base.__init__ for base in cls.__mro__ if issubclass(base, Bonus)]
        found = keyword_options([*cls._network_builders(), *constructors])
        return {name: option for name, option in found.items() if name not in FROM_THE_ENV}

    @classmethod
    def _network_builders(cls) -> list[Callable[..., Any]]:
        return [*(base.default_networks for base in cls.__mro__ if issubclass(base, Bonus)), *cls.more_options]

    @classmethod
    def from_env(
        cls,
        env: Any,
        *,
        observation_key: NestedKey | None = None,
        in_keys: Keys | None = None,
        out_keys: Keys = BONUS_KEY,
        observation_layout: Statement = None,
        **options: Any,
    ) -> Self:
        """The bonus with default networks for `env`, on its device. Append the env's noise first.

        Args:
            env: of TorchRL, of Gymnasium (single or vector), or a `VecEnv` of Stable-Baselines3.
            in_keys: what to read, by default `"observation"`. A key of a nested TensorDict means all its tensors.
            observation_key: one such key.
            out_keys: one key, under `"next"`, for the bonus.
            observation_layout: how to read the observation, such as `"CHW"`; see `docs/observations.md`.
        """
        for name in options:
            require_choice(f"option of {cls.__name__}:", name, sorted(cls.options()))
        require(in_keys is None or observation_key is None, "give in_keys or observation_key, not both")
        specs = torchrl_specs(env)
        require_true_ends(specs)
        in_keys = (observation_key or "observation") if in_keys is None else in_keys
        spaces = read_spaces(specs, step_keys(in_keys), observation_layout)
        seed = resolve_seed(options.pop("seed", None))
        with seeded(derive_seed(seed, 0)):
            networks = cls.default_networks(spaces, **take_options(options, *cls._network_builders()))
            keys = {"in_keys": list(spaces.observations), "out_keys": out_keys, "action_key": spaces.action_key}
            bonus = cls(**networks, actions=spaces.action, seed=seed, **keys, **options)
        if specs is env:  # Another library's env does not tell how its steps will be collected.
            bonus.check_env(env)
        return bonus.to(specs.device)

    def __add__(self, other: Bonus) -> Bonus:
        return Combined(self, other, "sum")

    def __mul__(self, other: Bonus) -> Bonus:
        return Combined(self, other, "product")

    # Settings.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_fixed_options", ()):
            raise SettingError(f"{name} is fixed when {type(self).__name__} is built: build a new one with it")
        if name in ("epochs", "minibatch_size", "max_grad_norm"):
            require_positive(**{name: value})
        super().__setattr__(name, value)

    @property
    def lr(self) -> float:
        return self.optimizer.lr

    @lr.setter
    def lr(self, value: float) -> None:
        require_non_negative(lr=value)  # A schedule may end at 0.
        self.optimizer.lr = value

    @property
    def max_grad_norm(self) -> float:
        return self.optimizer.max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, value: float) -> None:
        self.optimizer.max_grad_norm = value

    # Learning.

    def share_with(self, agent: nn.Module) -> Self:
        """Leaves the weights that `agent` also holds to the agent's optimiser."""
        self._shared.append(agent)
        return self

    def own_parameters(self) -> list[nn.Parameter]:
        """The trainable weights that no agent shares."""
        shared = {id(weight) for agent in self._shared for weight in agent.parameters()}
        return [weight for weight in self.parameters() if weight.requires_grad and id(weight) not in shared]

    @property
    def loss(self) -> BonusLoss:
        return BonusLoss(self)

    @torch.no_grad()
    def observe(self, batch: TensorDictBase) -> None:
        """Updates statistics from a scored batch. Call it once, before that batch's minibatches."""
        with full_precision(self.ended.device):
            self.take_in(self.read(batch))

    @torch.enable_grad()
    def update(self, batch: TensorDictBase) -> TensorDictBase:
        """`observe`, then `loss` and `after_step` on each minibatch. Returns the mean of what the loss reported."""
        self.observe(batch)
        return TensorDict(self._learn(batch.select(*self.batch_keys, strict=False), self.read))

    def _learn(self, batch: TensorDictBase, read: Reader) -> dict[str, Tensor]:
        if not (weights := self.own_parameters()):
            return {}
        reports = []
        for minibatch in self._minibatches(batch):
            reports.append(self.optimizer.minimize(self.losses(read(minibatch)), weights))
            self.after_step()
        return {name: torch.stack([report[name] for report in reports]).mean() for name in reports[0]}

    def _minibatches(self, batch: TensorDictBase) -> Iterator[TensorDictBase]:
        rows = windows(batch, max(1, self.sequence_length))
        count = max(1, round(batch.numel() / self.minibatch_size))
        for _ in range(self.epochs):
            for indices in self.randomness.permutation(len(rows), self.ended.device).chunk(count):
                yield take_rows(rows, indices)


class Combined(Bonus):
    """Two raw bonuses added or multiplied: `first + second`, `first * second`.

    Each part learns with its own optimiser and settings. Assigning a setting such as `lr` here sets it for both.

    Args:
        weights: of the two in a sum. Raw bonuses differ widely in scale.
        out_keys: by default the parts' key if they have the same, else `"intrinsic_reward"`.
    """

    members: tuple[Bonus, ...] = ()
    epochs: Any = SettingOfParts()
    minibatch_size: Any = SettingOfParts()

    def __init__(
        self,
        first: Bonus,
        second: Bonus,
        operation: str = "sum",
        weights: tuple[float, float] = (1.0, 1.0),
        *,
        out_keys: Keys | None = None,
    ) -> None:
        require_choice("operation", operation, ("sum", "product"))
        require(first is not second, "combine two separate bonuses: one object would advance its memory twice")
        require(
            (first.in_keys, first.action_key) == (second.in_keys, second.action_key),
            "combined bonuses must read the same observation and action keys",
        )
        out_keys = out_keys or (first.out_keys if first.out_keys == second.out_keys else BONUS_KEY)
        super().__init__(
            actions=first.actions,
            in_keys=first.in_keys,
            out_keys=out_keys,
            action_key=first.action_key,
            seed=first.seed,
        )
        self.members, self.parts = (first, second), nn.ModuleDict({"first": first, "second": second})
        del self.optimizer  # Its successor must load after the parts.
        self.optimizer = PartOptimizers(first, second)
        self.operation, self.weights = operation, weights
        self.has_memory = first.has_memory or second.has_memory
        self.sequence_length = max(first.sequence_length, second.sequence_length)
        self._knows_batched_env = first._knows_batched_env or second._knows_batched_env
        for agent in first._shared + second._shared:
            self.share_with(agent)
        self.to(first.ended.device)

    def _named_parts(self) -> Iterator[tuple[str, Bonus]]:
        return zip(self.parts, self.members, strict=True)

    def score(self, steps: Steps) -> Tensor:
        values = []
        for (name, part), weight in zip(self._named_parts(), self.weights, strict=True):
            view = steps.of_part(name)
            steps.saved[name] = part.score(view).float()
            steps.saved.update({f"{name}_{key}": value for key, value in view.saved.items()})
            values.append(weight * steps.saved[name])
        return values[0] + values[1] if self.operation == "sum" else values[0] * values[1]

    def losses(self, steps: Steps) -> dict[str, Tensor]:
        return by_part({name: part.losses(steps.of_part(name)) for name, part in self._named_parts()})

    def take_in(self, steps: Steps) -> None:
        for name, part in self._named_parts():
            part.take_in(steps.of_part(name))

    def after_step(self) -> None:
        for part in self.members:
            part.after_step()

    def share_with(self, agent: nn.Module) -> Self:
        for part in self.members:
            part.share_with(agent)
        return super().share_with(agent)

    def _learn(self, batch: TensorDictBase, read: Reader) -> dict[str, Tensor]:
        def read_for(name: str, minibatch: TensorDictBase) -> Steps:
            return read(minibatch).of_part(name)

        return by_part(
            {name: part._learn(batch, functools.partial(read_for, name)) for name, part in self._named_parts()}
        )


class NoBonus(Bonus):
    """Zero everywhere, so that a recipe needs no special case for plain RL."""

    def score(self, steps: Steps) -> Tensor:
        return torch.zeros_like(steps.first, dtype=torch.float32)

    @property
    def batch_keys(self) -> list[NestedKey]:
        return []


def by_part(reports: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    """The parts' reports as one, such as `loss_inverse_first`."""
    return {f"{key}_{name}": value for name, report in reports.items() for key, value in report.items()}


def read_spaces(env: EnvBase, keys: list[NestedKey], layout: Statement) -> Spaces:
    require(keys, "in_keys must name at least one observation")
    each = [Spaces.from_env(env, key, layout) for key in keys]
    observations = {key: space for spaces in each for key, space in spaces.observations.items()}
    return dataclasses.replace(each[0], observations=observations)


def as_factory(make_bonus: type[Bonus] | Callable[[EnvBase], Bonus]) -> Callable[[EnvBase], Bonus]:
    """A function from an env to a bonus, given that or a bonus class."""
    factory: Any = getattr(make_bonus, "from_env", make_bonus)
    return factory
