"""What several test files share."""

import csv
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from tensordict.nn import TensorDictModule

from torchrl_explore import Agent, Encoder, Spaces, TwoStreamGAE
from torchrl_explore.recipes.cli import main
from torchrl_explore.testing.ring import ring_env, ring_rollout

REWARD = ("next", "intrinsic_reward")
COMMAND = [sys.executable, "-m", "torchrl_explore.recipes"]
TINY = ["num_envs=4", "rollout_length=16", "minibatch_size=32", "eval.episodes=2", "progress=false", "device=cpu"]
TINY_GRID = ["env=MiniGrid-Empty-5x5-v0", "env_options.max_steps=12", "frames=192", *TINY]
TINY_MAZE = ["env=maze", "env_options.max_steps=20", "frames=192", *TINY]
# The same for `recipes.train`, on an env that is quick to build.
SMALL = {"num_envs": 4, "rollout_length": 16, "minibatch_size": 32, "epochs": 1, "eval.episodes": 2, "progress": False}
POLE = SMALL | {"env": "CartPole-v1", "bonus": "none", "frames": 192, "device": "cpu"}


def typed(settings):
    return [f"{key}={str(value).replace(' ', '')}" for key, value in settings.items()]


def trained(cls, steps=70, **options):
    """A bonus after two updates with its memory cleared, and a batch of random episodes that it has not seen."""
    env = ring_env()
    bonus = cls.from_env(env, seed=0, **options)
    for _ in range(2):
        bonus.update(bonus(ring_rollout(env)))
    bonus.forget()
    return bonus, env.rollout(steps, break_when_any_done=False)


def agent_and_batch(action="index", recurrent_size=0):
    """A small agent, and steps of its own with their advantages."""
    env = ring_env("grid", action)
    spaces = Spaces.from_env(env)
    agent = Agent(spaces, Encoder(spaces, 8), recurrent_size=recurrent_size)
    with torch.no_grad():
        batch = env.rollout(16, agent, break_when_any_done=False)
    return agent, TwoStreamGAE(agent.next_value)(batch.set(REWARD, torch.randn(3, 16, 1)))


def by_episode(batch, formula):
    """`formula(observations, actions)` for each step, given the episode up to and including its outcome."""
    values = torch.zeros(batch.shape)
    with torch.no_grad():
        for env, rollout in enumerate(batch.unbind(0)):
            observations, actions = [], []
            for time, step in enumerate(rollout.unbind(0)):
                observations = [*(observations or [step["observation"]]), step["next", "observation"]]
                actions = [*actions, step["action"]]
                values[env, time] = float(formula(torch.stack(observations), torch.stack(actions)))
                if step["next", "done"]:
                    observations, actions = [], []
    return values


def always(action):
    return TensorDictModule(lambda: torch.tensor(action), [], ["action"])


def close(actual, expected):
    return torch.allclose(actual.float(), expected.float(), rtol=2e-3, atol=2e-4 * float(expected.abs().max()) + 1e-6)


def train(out, *arguments):
    main(["train", *arguments, f"out={out}"])
    return json.loads((out / "summary.json").read_text())


def fails(capsys, status, words, call, *arguments):
    with pytest.raises(SystemExit) as exit:
        call(*arguments)
    assert exit.value.code == status
    assert words in capsys.readouterr().err


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def weights(policy):
    return torch.cat([weight.detach().flatten() for weight in policy.parameters()])


def metrics(folder, without=("seconds",)):
    with (folder / "metrics.csv").open() as file:
        return [{key: value for key, value in row.items() if key not in without} for row in csv.DictReader(file)]


def run_command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def check_workers(out, *arguments):
    """Trains on two workers, which must act with the learner's newest weights and differ in actions and noise."""
    batches, estimate = [], TwoStreamGAE.forward

    def spy(self, batch, weight):
        assert self.next_value.__self__(batch.clone())["logits"].allclose(batch["logits"], atol=1e-5)
        batches.append(batch.clone())
        return estimate(self, batch, weight)

    with mock.patch.object(TwoStreamGAE, "forward", spy):
        train(Path(out), *TINY_MAZE, "workers=2", "bonus=tecle", "noise=gaussian", *arguments)
    assert (len(batches), batches[0].shape) == (3, (4, 16))
    for key in ("action", "observation"):
        assert not batches[0][key][0].equal(batches[0][key][2])


def walk(env, actions):
    todo = iter(actions)
    policy = TensorDictModule(lambda: torch.tensor([next(todo)]), [], ["action"])
    return env.rollout(len(actions), policy)
