"""CUDA against the CPU. A test that takes `cuda` runs on a pretended GPU, and on a real one where there is one."""

import contextlib
import copy

import pytest
import torch
from fake_cuda import fake_cuda
from torchrl.collectors import Collector
from torchrl.envs import Compose

from helpers import POLE, REWARD, TINY, TINY_GRID, TINY_MAZE, agent_and_batch, metrics, train, trained, typed
from mural import Mural
from torchrl_explore import RND, NormalizeBonus, RepeatableNovelty, load_policy, make_env, recipes
from torchrl_explore.bonuses.registry import BONUSES
from torchrl_explore.recipes.ppo import make_loss
from torchrl_explore.recipes.run.work import choose_device
from torchrl_explore.recipes.settings import Settings
from torchrl_explore.recipes.settings.compose import compose
from torchrl_explore.testing.ring import ring_env

DRAWS_IN_ITS_LOSS = {"byol_hindsight", "icm_hindsight", "disagreement", "deir", "etd"}


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    with fake_cuda() if request.param == "fake" else contextlib.nullcontext():
        yield torch.device("cuda", 0)


@pytest.mark.parametrize("algorithm", ["ppo", "vmpo"])
@pytest.mark.parametrize(("action", "recurrent_size"), [("index", 0), ("continuous", 4)])
def test_the_agents_loss_keeps_to_its_device_and_reads_no_value(algorithm, action, recurrent_size):
    """Reading a value would make the host wait for a GPU at each minibatch. A meta tensor has none to read."""
    agent, batch = agent_and_batch(action, recurrent_size)
    loss = make_loss(Settings(algorithm=algorithm), agent).to("meta")
    assert all(value.is_meta for value in loss(batch.to("meta")).values())


@pytest.mark.parametrize("name", sorted(BONUSES.keys() - DRAWS_IN_ITS_LOSS - {"re3", "episodic_count"}))
def test_a_bonus_loss_is_one_graph(name):
    bonus, batch = trained(BONUSES[name], steps=3)
    steps = bonus.read(bonus(batch))
    torch.compiler.reset()
    compiled = torch.compile(bonus.losses, fullgraph=True, backend="eager")(steps)
    torch.testing.assert_close(compiled, bonus.losses(steps), atol=1e-5, rtol=1e-4)


def test_the_pretended_gpu_refuses_what_a_real_one_does(cuda):
    there = torch.ones(3, device=cuda)
    assert (there[1:] * torch.tensor(2)).device == cuda and there.cpu().numpy().sum() == 3
    mistakes = [
        lambda: there + torch.ones(3),
        lambda: torch.ones(3)[there.bool()],
        lambda: torch.nn.Linear(3, 1)(there),
        lambda: torch.rand(3, device=cuda, generator=torch.Generator()),
        there.numpy,
    ]
    for mistake in mistakes:
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


@pytest.mark.parametrize("name", BONUSES)
def test_a_bonus_on_cuda_equals_the_cpu(name, cuda):
    bonus, batch = trained(BONUSES[name], steps=12)
    moved = copy.deepcopy(bonus).to(cuda)
    ours, theirs = NormalizeBonus()(bonus(batch.clone())), NormalizeBonus()(moved(batch.to(cuda)))
    assert theirs[REWARD].is_cuda
    torch.testing.assert_close(theirs[REWARD].cpu(), ours[REWARD], atol=1e-2, rtol=1e-2)
    for key, value in moved.update(theirs).items():
        assert value.is_cuda, key
    moved.load_state_dict(bonus.state_dict())
    torch.testing.assert_close(
        moved.loss(ours.to(cuda)).cpu().to_dict(), bonus.loss(ours).to_dict(), atol=1e-3, rtol=1e-2
    )


@pytest.mark.parametrize(("term", "options"), [("scenery", {}), ("frontier", {"frontier": True})])
def test_the_default_bonus_reads_pictures_on_cuda_as_on_the_cpu(term, options, cuda):
    env = make_env(Mural, 16, seed=0)
    bonus = RepeatableNovelty.from_env(env, seed=0, **options)
    moved = copy.deepcopy(bonus).to(cuda)
    for _ in range(4):
        batch = env.rollout(24)
        ours, theirs = bonus(batch.clone()), moved(batch.to(cuda))
        bonus.update(ours)
        moved.update(theirs)
    assert ours["bonus", term].any()
    # A cell's mean that lies between two levels may be rounded to either.
    assert (theirs[REWARD].cpu() - ours[REWARD]).abs().mean() < 0.02 * ours[REWARD].abs().mean()


@pytest.mark.gpu
@pytest.mark.parametrize("name", BONUSES)
def test_a_bonus_loss_never_waits_for_the_gpu(name):
    bonus, batch = trained(BONUSES[name])
    batch = bonus.cuda()(batch.to("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(value.is_cuda for value in bonus.loss(batch).values())
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("algorithm", ["ppo", "vmpo"])
def test_the_agents_loss_on_cuda_equals_the_cpu(algorithm, cuda):
    agent, batch = agent_and_batch(recurrent_size=4)
    loss = make_loss(Settings(algorithm=algorithm), agent)
    expected = loss(batch).to_dict()
    torch.testing.assert_close(loss.to(cuda)(batch.to(cuda)).cpu().to_dict(), expected, atol=1e-3, rtol=1e-2)


def test_a_collector_leaves_a_bonus_on_its_gpu(cuda):
    env = ring_env()
    bonus = RND.from_env(env).to(cuda)
    postproc = Compose(bonus, NormalizeBonus())
    batch = next(iter(Collector(env, frames_per_batch=12, storing_device="cpu", postproc=postproc)))
    assert all(weight.is_cuda for weight in bonus.parameters()) and batch[REWARD].is_cpu
    assert all(value.isfinite() for each in (batch, batch.to(cuda)) for value in bonus.update(each).values())
    assert all(weight.is_cpu for weight in postproc.to("cpu").parameters())  # Its owner can still move it.


def test_a_bonus_stays_on_the_gpu_under_workers(tmp_path, cuda, monkeypatch):
    scored_on, score = [], RND.score
    monkeypatch.setattr(RND, "score", lambda self, steps: scored_on.append(self.ended.device) or score(self, steps))
    recipes.train(**POLE | {"bonus": "rnd", "device": "cuda", "workers": 2, "frames": 128}, out=tmp_path)
    assert scored_on == [cuda, cuda]


GRID = [*TINY_GRID, "backend=gymnasium"]
VECTORS = typed({key: value for key, value in POLE.items() if key not in ("bonus", "epochs")})
PENDULUM = [*VECTORS, "env=Pendulum-v1", "env_options.max_episode_steps=10"]
RUNS = {
    "maze": [*TINY_MAZE, "bonus=byol_hindsight", "noise=brownian+on_demand", "epochs=1"],
    "grid": [*GRID, "noise=shuffle+sticky", "epochs=1"],
    "recurrent": [*GRID, "bonus=tecle", "noise=gaussian", "algorithm=vmpo", "agent.recurrent_size=4", "epochs=1"],
    "pictures": [*GRID, "env_options.view=rgb", "noise=white+clock+drift", "precision=bfloat16", "epochs=1"],
    "atari": ["env=ALE/Breakout-v5", "backend=gymnasium", "noise=static", "eval.max_steps=4", "epochs=1", *TINY],
    "vectors": [*PENDULUM, "noise=white+clock+drift", "epochs=1"],
    "dqn": [*GRID, "algorithm=dqn", "dqn.warmup_frames=0", "dqn.updates_per_batch=2", "bonus=rnd", "log_every=0"],
    "sac": [*PENDULUM, "algorithm=sac", "sac.warmup_frames=0", "sac.updates_per_batch=2", "log_every=0"],
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_moves_between_cpu_and_gpu(tmp_path, name, cuda):
    for frames, device in ((32, "cuda"), (64, "cpu"), (96, "cuda")):
        train(tmp_path, *RUNS[name], "rollout_length=8", f"frames={frames}", f"device={device}")
    assert len(metrics(tmp_path)) == 3
    assert all(weight.is_cpu for weight in load_policy(tmp_path).parameters())


def test_auto_takes_the_gpu_for_large_networks_only(cuda):
    def chosen(**given):
        return choose_device(compose({"env": "CartPole-v1"} | given)).type

    assert (chosen(), chosen(device="cuda"), chosen(**{"agent.hidden": [1024, 1024]})) == ("cpu", "cuda", "cuda")
    assert chosen(env="MiniGrid-DoorKey-8x8-v0", backend="gymnasium") == "cpu"
