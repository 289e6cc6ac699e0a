import pytest
import torch
from torchrl.envs import check_env_specs

from helpers import always
from torchrl_explore import PixelNoise, make_env
from torchrl_explore.envs.maze import GRID, MAP, WIDTH


class SlowMaze:
    """The rules, on the drawn map, for one env."""

    def __init__(self, coins):
        def find(symbols):
            return [
                (y, x)
                for symbol in symbols
                for y, row in enumerate(MAP)
                for x, cell in enumerate(row)
                if cell == symbol
            ]

        (self.agent,), self.trackers, self.touched = find("A"), find("1234"), set()
        self.blocks = [{"centre": at, "vertical": MAP[at[0]][at[1]] == "V", "offset": 0, "way": 1} for at in find("VH")]
        self.coins = {(cell // WIDTH - 2, cell % WIDTH - 2) for cell in coins}

    @staticmethod
    def place(block, offset):
        y, x = block["centre"]
        return (y + offset, x) if block["vertical"] else (y, x + offset)

    def occupied(self):
        return {self.place(block, block["offset"]) for block in self.blocks}

    def step(self, action):
        dy, dx = [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)][action]
        y, x = self.agent[0] + dy, self.agent[1] + dx
        if MAP[y][x] != "#" and (y, x) not in self.occupied():
            self.agent = (y, x)
        for block in self.blocks:
            if abs(block["offset"] + block["way"]) > 2:
                block["way"] *= -1
            if self.place(block, block["offset"] + block["way"]) != self.agent:
                block["offset"] += block["way"]
        self.touched |= {self.agent} & set(self.trackers)
        reward = self.agent in self.coins
        self.coins -= {self.agent}
        return reward

    def view(self):
        around = [[(self.agent[0] + dy, self.agent[1] + dx) for dx in range(-2, 3)] for dy in range(-2, 3)]
        return [
            [[GRID[y + 2, x + 2] == "#", (y, x) in self.occupied(), (y, x) in self.coins, 0] for y, x in row]
            for row in around
        ]


def wander_forwards(env):
    """Random moves that lean towards the coins, so that a short test sees every room."""

    def policy(step):
        rows = env.base_env.agent[:, 0] // WIDTH - 2
        columns = env.base_env.agent[:, 0] % WIDTH - 2
        odds = torch.ones(len(rows), 5)
        odds[(rows < 6) & (columns > 2), 2] = odds[(rows <= 6) & (columns <= 2), 1] = odds[
            (rows > 6) & (columns < 14), 3
        ] = 4
        return step.set("action", torch.multinomial(odds, 1)[:, 0])

    return policy


def test_the_batched_maze_follows_the_rules():
    env = make_env("maze", 6, seed=0)
    start = env.reset()
    mazes = [SlowMaze(coins) for coins in env.base_env.coins.tolist()]
    batch = env.rollout(600, wander_forwards(env), tensordict=start, auto_reset=False, trust_policy=True)
    assert batch.shape == (6, 500)
    assert batch["next", "reward"].sum() > 0
    assert batch["next", "trackers"].max() == 4
    assert not batch["next", "terminated"].any()
    for maze, steps in zip(mazes, batch.unbind(0), strict=True):
        after = steps["next"]
        columns = (steps["action"], after["observation"], after["reward"][:, 0], after["trackers"][:, 0])
        for action, view, reward, trackers in zip(*(column.tolist() for column in columns), strict=True):
            assert (maze.step(action), maze.view(), len(maze.touched)) == (reward, view, trackers)


@pytest.mark.parametrize("brownian", [False, True])
def test_blocks_are_random_only_under_brownian_noise(brownian):
    env = make_env("maze", 32, seed=0, brownian=brownian)
    check_env_specs(env)
    env.rollout(9, always([4] * 32))
    offsets = env.base_env.block_offsets
    assert (len(offsets.unique(dim=0)) > 1) == brownian
    assert offsets.abs().max() <= 2


def test_a_random_policy_rarely_passes_the_second_tracker():
    trackers = make_env("maze", 256, seed=0).rollout(500)["next", "trackers"][:, -1]
    assert 0 < (trackers > 2).float().mean() < 0.1 < (trackers > 0).float().mean()


def test_a_partial_reset_leaves_the_other_envs():
    env = make_env("maze", 2, seed=0)
    state = env.step_mdp(env.rollout(3, always([2, 2]))[:, -1])
    env.reset(state.set("_reset", torch.tensor([[True], [False]])))
    assert env.base_env.clock.flatten().tolist() == [0, 3]


def test_pixel_noise_fills_the_spare_layer_only():
    def views(env):
        torch.manual_seed(0)
        return env.rollout(20)[("next", "observation")]

    clean, noisy = (
        views(make_env("maze", 8, seed=0)),
        views(make_env("maze", 8, seed=0).append_transform(PixelNoise("on_demand", seed=0))),
    )
    assert torch.equal(clean[..., :3], noisy[..., :3])
    assert noisy[..., 3].any()
    assert not clean[..., 3].any()


def test_stepping_keeps_to_its_device_and_reads_no_value():
    env = make_env("maze", 4, seed=0, brownian=True).base_env
    env._apply(lambda tensor: tensor.to("meta"))
    env.__dict__["_device"] = torch.device("meta")  # Specs need values, so `to` cannot do this.
    step = env._reset().set("action", torch.zeros(4, dtype=torch.int64, device="meta"))
    assert all(value.is_meta for value in env._step(step).values())
