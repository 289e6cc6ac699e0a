"""Plays fresh episodes with a policy that does not learn.

TorchRL's `Evaluator` takes the first episodes to end, which favours short ones, or else keeps whole rollouts.
"""

import collections
import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import EnvBase, ExplorationType, Transform, set_exploration_type

from torchrl_explore.envs.infos import EpisodeInfos, Numbers, infos_of
from torchrl_explore.recipes import build
from torchrl_explore.recipes.run.info_means import InfoMeans
from torchrl_explore.recipes.run.metrics import FINAL_COUNTS, Episodes
from torchrl_explore.recipes.seeding import seeded_generators
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.state import derive_seed

CHUNK_STEPS = 32
FIGURE_KEYS = [("next", key) for key in ("done", "reward", "room", *FINAL_COUNTS)]


@contextlib.contextmanager
def acting(greedy: bool) -> Iterator[None]:
    with torch.no_grad(), set_exploration_type(ExplorationType.MODE if greedy else ExplorationType.RANDOM):
        yield


def play(env: EnvBase, policy: TensorDictModuleBase | None, greedy: bool) -> Iterator[TensorDictBase]:
    """Steps without end, through every reset. No policy means random actions."""
    state = env.reset()
    if (infos := infos_of(env)) is not None:
        infos.take()  # Of the episodes that this reset broke off.
    while True:
        with acting(greedy):
            step, state = env.step_and_maybe_reset(env.rand_action(state) if policy is None else policy(state))
        yield step


def evaluate(
    settings: Settings, policy: TensorDictModuleBase | None, device: torch.device, added: Sequence[Transform] = ()
) -> dict[str, float]:
    """Means over `settings.eval.episodes`, as `eval_return` and the like.

    Each env owes a fixed number of episodes, because taking the first to finish would favour short ones.

    Args:
        added: a recipe's own transforms of the training env. Copies of them are appended here too.
    """
    options, seed = settings.eval, derive_seed(settings.seed, build.EVALUATION)
    count = settings.num_envs if added else min(options.num_envs, options.episodes)  # They may hold a row for each env.
    owed = [(options.episodes + index) // count for index in range(count)]
    results: dict[str, list[float]] = collections.defaultdict(list)
    with seeded_generators(seed), build.closing(build.env(settings, count, seed, device, options.noise)) as env:
        for transform in added:
            env.append_transform(copy.deepcopy(transform.clone()))
        infos = infos_of(env)
        info_means = InfoMeans(infos, options.episodes)
        while any(owed):
            for figures, numbers in episodes_of(play(env, policy, options.greedy), owed, options.max_steps, infos):
                info_means.add([numbers])
                for name, value in figures.items():
                    results[name].append(value)
    cut, returns = int(sum(results.pop("cut"))), results["return"]
    means = {f"eval_{name}": float(np.mean(values)) for name, values in results.items()}
    means |= {f"eval_{name}": value for name, value in info_means.figures().items() if value is not None}
    return means | {"eval_return_std": float(np.std(returns)), "eval_episodes": len(returns), "eval_cut_episodes": cut}


def episodes_of(
    steps: Iterator[TensorDictBase], owed: list[int], max_steps: int, infos: EpisodeInfos | None = None
) -> Iterator[tuple[dict[str, float], Numbers]]:
    """The figures and the `info` of the episodes that each env still owes, which it counts off in `owed`.

    An episode is cut at `max_steps`. Not every backend can reset one env, so that env then waits for new `steps`.
    """
    episodes, lengths = Episodes(), torch.zeros(len(owed))
    playing = torch.tensor(owed) > 0
    while playing.any():
        chunk = itertools.islice(steps, min(CHUNK_STEPS, max_steps - int(lengths[playing].max())))
        batch = TensorDict.stack([step.select(*FIGURE_KEYS, strict=False) for step in chunk], 1)
        ended = batch["next", "done"].any(1).flatten().cpu()
        cut = playing & ~ended & (lengths + batch.shape[1] >= max_steps)
        batch["next", "done"][cut, -1] = True
        envs, figures = episodes.add(batch)
        reported = collections.defaultdict(list)
        if infos is not None:
            for index, numbers in infos.take() + [(at, infos.so_far(at)) for at in cut.nonzero().flatten().tolist()]:
                reported[index].append(numbers)
        for position, index in enumerate(envs.tolist()):
            if playing[index] and owed[index]:
                owed[index] -= 1
                own = {name: float(values[position]) for name, values in figures.items()} | {"cut": float(cut[index])}
                yield own, reported[index].pop(0) if reported[index] else {}
        lengths, playing = episodes.running["episode_length"].flatten(), playing & ~cut & (torch.tensor(owed) > 0)
