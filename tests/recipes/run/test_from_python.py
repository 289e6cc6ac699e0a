"""`recipes.train`, as a notebook or a tuner calls it."""

import logging
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from helpers import POLE, metrics, train, typed, weights
from torchrl_explore import RND, SettingError, load_policy, make_env, recipes
from torchrl_explore.checkpoints import checkpoint_paths, load_checkpoint
from torchrl_explore.recipes.settings import compose, request


def process_state():
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    backends = torch.backends
    flags = torch.get_float32_matmul_precision(), backends.cuda.matmul.fp32_precision, backends.cudnn.benchmark
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    logs = logging.getLogger("torchrl").level, list(logging.root.handlers), logging.root.level
    return generators, random.getstate(), flags, handlers, logs, torch.get_num_threads(), torch.is_grad_enabled()


def test_it_is_the_command_with_pythons_values(tmp_path):
    summary = train(tmp_path / "command", *typed(POLE), "bonus=rnd", "agent.hidden=[8,8]", "lr=0.5", "seed=3")
    values = {"frames": 1.92e2, "bonus": RND, "agent": {"hidden": (8, np.int64(8))}, "lr": np.float32(0.5)}
    result = recipes.train(**POLE | values | {"device": torch.device("cpu")}, seed="3", out=tmp_path / "python")
    assert (result.folder, result.metrics["frames"]) == (tmp_path / "python", [64, 128, 192])
    assert metrics(result.folder) == metrics(tmp_path / "command")
    assert result.summary["eval_return"] == summary["eval_return"]
    assert weights(result.policy).equal(weights(load_policy(result.folder)))
    assert make_env("CartPole-v1", 2).rollout(3, result.policy).shape == (2, 3)


@pytest.mark.parametrize("bad", [{"framez": 1}, {"lr": -1}, {"env_options": {"a": object()}}, {"callback": 3}])
def test_a_bad_setting_raises_and_leaves_no_trace(tmp_path, bad):
    before = process_state()
    with pytest.raises(SettingError):
        recipes.train(**POLE | bad, out=tmp_path / "run")
    assert (process_state(), list(tmp_path.iterdir())) == (before, [])


def test_the_process_is_left_as_it_was_found(tmp_path):
    with torch.no_grad():
        before, seen = process_state(), []
        recipes.train(**POLE, threads=2, callback=lambda row: seen.append(torch.get_num_threads()), out=tmp_path)
        assert (process_state(), seen) == (before, [2, 2, 2])


def test_runs_in_threads_equal_runs_without(tmp_path):
    def run(name):
        return weights(recipes.train(**POLE, out=tmp_path / name).policy)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, "ab")
    assert first.equal(second) and first.equal(run("c"))


def test_a_callback_sees_each_row_and_stops_a_run_that_can_go_on(tmp_path):
    rows = []
    result = recipes.train(**POLE, callback=lambda row: rows.append(row) or row["frames"] >= 128, out=tmp_path)
    assert [row["loss_critic"] for row in rows] == pytest.approx(result.metrics["loss_critic"])
    assert [result.summary[key] for key in ("frames", "ended_by", "eval_episodes")] == [128, "callback", 2]
    assert recipes.train(**POLE, out=tmp_path).metrics["frames"] == [64, 128, 192]


@pytest.mark.parametrize(
    ("callback", "error"),
    [(lambda row: 1 / 0, ZeroDivisionError), (lambda row: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt)],
)
def test_a_callbacks_exception_and_ctrl_c_reach_the_caller_after_a_save(tmp_path, callback, error):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    before = process_state()
    with pytest.raises(error):
        recipes.train(**POLE, callback=callback, out=tmp_path)
    assert (process_state(), int(checkpoint_paths(tmp_path)[0].stem)) == (before, 64)
    signal.signal(signal.SIGINT, handler)


def test_dqn_starts_from_anothers_weights_with_its_own_epsilon_and_reads_them_once(tmp_path, monkeypatch):
    dqn = {key: value for key, value in POLE.items() if key != "epochs"} | {"algorithm": "dqn"}
    source = recipes.train(**dqn, dqn={"epsilon_frames": 64}, out=tmp_path / "a").policy
    calls, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *given, **named: calls.append("load") or load(*given, **named))
    monkeypatch.setattr(request, "compose", lambda *given: calls.append("compose") or compose.compose(*given))
    schedule = {"epsilon_start": 0.5, "epsilon_end": 0.1, "epsilon_frames": 384}
    tuned = recipes.train(**dqn, dqn=schedule, seed=1, init_from=tmp_path / "a", out=tmp_path / "b").policy
    assert calls == ["compose", "load"]
    assert (float(source[-1].eps), float(tuned[-1].eps)) == pytest.approx((0.02, 0.3))
    assert weights(tuned).equal(weights(source))  # Both are still warming up.
    loss = load_checkpoint(tmp_path / "b")["parts"]["loss"]
    targets = [key for key in loss if key.startswith("target_") and key.endswith("weight") and "moments" not in key]
    assert targets and all(loss[key].equal(loss[key.removeprefix("target_")]) for key in targets)


def test_importing_it_is_light():
    check = "import sys; from torchrl_explore.recipes import train; assert not {'torch', 'hydra'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
