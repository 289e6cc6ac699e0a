"""The bonus contract as checks that anyone can run on their own bonus. `docs/write-a-bonus.md` states it in words."""

import contextlib
import functools
import io
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import EnvBase, TransformedEnv, check_env_specs

from torchrl_explore.bonuses.base import Bonus, as_factory
from torchrl_explore.errors import SettingError
from torchrl_explore.state import seeded
from torchrl_explore.testing.ring import STEPS, ring_env, ring_rollout
from torchrl_explore.transforms.placement import REWARD_KEY
from torchrl_explore.transforms.sticky_actions import StickyActions

# Pairs of an observation and an action. Most checks run on the plain pair, or on the first other that a bonus serves.
PLAIN_SPACE = ("grid", "index")
OTHER_SPACES = [
    ("vector", "index"),
    ("vector", "continuous"),
    ("image", "index"),
    ("dict", "index"),
    ("grid", "one_hot"),
]
PRACTICE_UPDATES, PRACTICE_LR = 50, 3e-3


@dataclass
class Subject:
    """Builds equal copies of the bonus under test, and envs and data in a space that it serves."""

    make: Callable[[EnvBase], Bonus]

    def fresh(self, env: EnvBase, seed: int = 0) -> Bonus:
        with seeded(seed):
            return self.make(env)

    def served(self, spaces: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Those of `spaces` that the bonus accepts. It may decline some when it is built, but not all."""
        refusals, any_served = [], False
        for space in spaces:
            try:
                self.fresh(ring_env(*space))
            except SettingError as error:
                refusals.append(f"{space[0]} with {space[1]} actions: {error}")
            else:
                any_served = True
                yield space
        expect(any_served, "the bonus declines every space that it was offered:\n" + "\n".join(refusals))

    @functools.cached_property
    def space(self) -> tuple[str, str]:
        return next(self.served([PLAIN_SPACE, *OTHER_SPACES]))

    def env(self) -> TransformedEnv:
        return ring_env(*self.space)

    def warm(self) -> Bonus:
        """The bonus after one update, so that its statistics are not blank."""
        env = self.env()
        bonus = self.fresh(env)
        bonus.update(bonus(ring_rollout(env)))
        bonus.forget()
        return bonus

    def data(self) -> TensorDictBase:
        env = self.env()
        env.set_seed(1)
        return ring_rollout(env)


def observations(batch: TensorDictBase) -> Iterable[Tensor]:
    return batch.select("observation", ("next", "observation")).values(True, True)


def reward(bonus: Bonus, batch: TensorDictBase) -> Tensor:
    return bonus(batch.clone())[REWARD_KEY]


def expect(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def expect_close(actual: Tensor, expected: Tensor, failure: str) -> None:
    tolerance = 2e-4 * float(expected.abs().max()) + 1e-6
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=tolerance, msg=lambda detail: f"{failure}\n{detail}")


def weights(bonus: Bonus) -> dict[str, Tensor]:
    return {name: value.detach().clone() for name, value in bonus.named_parameters()}


@contextlib.contextmanager
def refused(failure: str) -> Iterator[None]:
    try:
        yield
    except SettingError:
        return
    raise AssertionError(failure)


def check_writes_only_its_keys(subject: Subject) -> None:
    bonus, batch = subject.warm(), subject.data()
    carried = {
        f"{path}.{name}".lstrip(".") for path, part in bonus.named_modules() for name in getattr(part, "_carried", ())
    }
    learned = {
        name: value.clone()
        for name, value in (*bonus.named_parameters(), *bonus.named_buffers())
        if name not in carried
    }
    scored = bonus(batch.clone())
    value = scored[REWARD_KEY]
    expect(value.shape == batch["next", "reward"].shape, "the bonus is not shaped like the reward")
    expect(value.isfinite().all() and not value.requires_grad, "the bonus must be finite and without gradient")
    expect((scored.exclude("bonus", REWARD_KEY) == batch).all(), "scoring changed another entry")
    for name, now in (*bonus.named_parameters(), *bonus.named_buffers()):
        expect(name in carried or torch.equal(now, learned[name]), f"scoring changed '{name}', which is not memory")


def check_pieces_equal_the_whole(subject: Subject) -> None:
    batch, bonus = subject.data(), subject.warm()
    pieces = torch.cat([reward(bonus, piece) for piece in batch.split([1, 2, 7, 1, 13], 1)], 1)
    expect_close(pieces, reward(subject.warm(), batch), "scoring in pieces differs from scoring at once")


def check_in_an_env_equals_postproc(subject: Subject) -> None:
    env = subject.env().append_transform(StickyActions(0.5, seed=0))
    bonus = subject.warm()
    batch = ring_rollout(env.append_transform(bonus))
    plain = batch.exclude("bonus", "intrinsic_reward", ("next", "bonus"), REWARD_KEY)
    expect_close(
        batch[REWARD_KEY], reward(subject.warm(), plain), "inside an env the bonus differs, or sees the executed action"
    )
    bonus.update(batch)
    check_env_specs(env)


def check_envs_and_episodes_are_separate(subject: Subject) -> None:
    batch, other = subject.data(), subject.data()
    length = int(batch["next", "done"][0].nonzero()[0, 0]) + 1
    for value in observations(other):
        value[0, :length] = 4 - value[0, :length]
    before, after = reward(subject.warm(), batch), reward(subject.warm(), other)
    expect_close(after[1:], before[1:], "one env's observations changed another's bonus")
    expect_close(after[0, length:], before[0, length:], "an episode changed the bonus of the next one")


def check_loss_leaves_memory_alone(subject: Subject) -> None:
    (early, late), bonus, untouched = subject.data().split(STEPS // 2, 1), subject.warm(), subject.warm()
    scored = bonus(early.clone())
    untouched(early.clone())
    shuffled = scored.reshape(-1)[torch.randperm(scored.numel(), generator=torch.Generator().manual_seed(0))]
    for minibatch in (scored, scored[:1], shuffled):
        expect(all(value.isfinite().all() for value in bonus.loss(minibatch).values()), "the loss is not finite")
    expect_close(reward(bonus, late), reward(untouched, late), "the loss changed what the bonus remembers")


def is_idle(subject: Subject, name: str) -> bool:
    """Whether neither the bonus nor the loss depends on a weight, as on an open loop that looks no step ahead."""
    batch, results = subject.data(), []
    for shift in (0, 1):
        bonus = subject.warm()
        bonus.get_parameter(name).data.add_(shift)
        scored = bonus(batch.clone())
        results.append([scored[REWARD_KEY], *bonus.loss(scored).values()])
    return all(map(torch.equal, *results, strict=True))


def check_update_moves_what_it_should(subject: Subject) -> None:
    env = subject.env()
    bonus = subject.fresh(env)
    before = weights(bonus)
    bonus.update(bonus(ring_rollout(env)))
    moves_targets = type(bonus).after_step is not Bonus.after_step
    for name, weight in bonus.named_parameters():
        moved = not torch.equal(weight, before[name])
        # A bias that cancels in a softmax or a difference rightly gets no gradient.
        excused = moved or not weight.requires_grad or "bias" in name or is_idle(subject, name)
        expect(excused, f"an update did not train '{name}'")
        expect(not moved or weight.requires_grad or moves_targets, f"an update moved the frozen '{name}'")


def check_learning_goes_downhill(subject: Subject) -> None:
    bonus, batch = subject.fresh(subject.env()), subject.data()
    if not bonus.own_parameters():
        return

    def practise(scored: TensorDictBase) -> float:
        return sum(float(value) for name, value in bonus.update(scored).items() if name.startswith("loss_"))

    def score_afresh() -> TensorDictBase:
        bonus.forget()
        return bonus(batch.clone())

    first = practise(score_afresh())
    scored, bonus.lr = score_afresh(), PRACTICE_LR
    last = statistics.fmean([practise(scored) for _ in range(PRACTICE_UPDATES)][-10:])
    course = f"went from {first:.3g} to {last:.3g} in {PRACTICE_UPDATES} updates on one batch"
    expect(last <= first + 0.1 * abs(first), f"the loss rises: it {course}")
    # A negated error falls too. But it starts below zero, and then runs away or makes the familiar pay more.
    before, after = float(scored[REWARD_KEY].mean()), float(score_afresh()[REWARD_KEY].mean())
    negated = last < first < 0 and (last < 10 * min(first, -1) or after > before + 0.25 * abs(before))
    expect(
        not negated,
        f"the loss seems to have the wrong sign: it {course}, and its bonus from {before:.3g} to {after:.3g}",
    )


def check_replay_buffer(subject: Subject) -> None:
    bonus, batch = subject.warm(), subject.data()
    order = torch.randperm(batch.numel(), generator=torch.Generator().manual_seed(0))
    buffer = ReplayBuffer(storage=LazyTensorStorage(batch.numel()), batch_size=32, transform=bonus)
    if bonus.has_memory:
        with refused("a bonus with memory accepted shuffled rows"):
            subject.warm()(batch.reshape(-1)[order])
        with refused("a bonus with memory accepted a place on a replay buffer"):
            buffer.extend(batch.reshape(-1))
        return
    buffer.extend(batch.reshape(-1))
    sample = buffer.sample()
    expect(sample[REWARD_KEY].shape == (32, 1), "a replay sample was not scored")
    expect((buffer.storage[:] == batch.reshape(-1)).all(), "scoring a sample changed the stored data")
    bonus.update(sample)


def check_every_space(subject: Subject) -> None:
    for observation, action in subject.served(OTHER_SPACES):
        env = ring_env(observation, action, num_envs=1 if observation == "image" else 2)
        bonus = subject.fresh(env)
        for _ in range(2):
            batch = bonus(ring_rollout(env, 12))
            results = [batch[REWARD_KEY], *bonus.update(batch).values()]
            expect(all(value.isfinite().all() for value in results), f"not finite with {observation} and {action}")


def check_constant_observations(subject: Subject) -> None:
    bonus, batch = subject.fresh(subject.env()), subject.data()
    for value in observations(batch):
        value.fill_(1)
    for _ in range(3):
        scored = bonus(batch.clone())
        results = [scored[REWARD_KEY], *bonus.update(scored).values()]
        expect(all(value.isfinite().all() for value in results), "not finite on constant observations")


def check_state_dict_carries_everything(subject: Subject) -> None:
    parts, bonus, file = subject.data().split(STEPS // 3, 1), subject.warm(), io.BytesIO()
    bonus.update(bonus(parts[0].clone()))
    torch.save(bonus.state_dict(), file)
    file.seek(0)
    loaded = subject.fresh(subject.env(), seed=1)
    loaded.load_state_dict(torch.load(file, weights_only=True))
    for part in parts[1:]:
        ours, theirs = bonus(part.clone()), loaded(part.clone())
        expect(torch.equal(ours[REWARD_KEY], theirs[REWARD_KEY]), "a loaded bonus scores or learns differently")
        bonus.update(ours)
        loaded.update(theirs)


def check_uses_its_own_generator(subject: Subject) -> None:
    bonus, batch = subject.warm(), subject.data()
    before = torch.get_rng_state()
    bonus.update(bonus(batch))
    expect(torch.equal(before, torch.get_rng_state()), "the bonus drew from torch's global generator")


def check_to_moves_everything(subject: Subject) -> None:
    bonus = subject.warm()
    batch = bonus(subject.data())
    bonus.to("meta")
    for name, value in (*bonus.named_parameters(), *bonus.named_buffers()):
        expect(value.is_meta, f".to(device) left '{name}' behind")
    # Meta tensors hold no values, so this also fails if the loss reads one, which would stall a GPU.
    expect(all(value.is_meta for value in bonus.loss(batch.to("meta")).values()), "the loss left the device")


CHECKS: dict[str, Callable[[Subject], None]] = {
    name.removeprefix("check_"): check
    for name, check in list(globals().items())
    if name.startswith("check_") and check is not check_env_specs
}


def check_bonus(make_bonus: type[Bonus] | Callable[[EnvBase], Bonus]) -> None:
    """Raises an `AssertionError` that says which part of the contract a bonus breaks.

    Args:
        make_bonus: a bonus class, or a function from an env to a bonus.
    """
    subject = Subject(as_factory(make_bonus))
    for check in CHECKS.values():
        check(subject)
