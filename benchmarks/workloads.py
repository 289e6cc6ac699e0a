"""The work that both sides of a comparison do: TeCLE's PPO settings, and one pass of the bonus over each rollout."""

from dataclasses import dataclass

FEATURES, HIDDEN, BONUS_MINIBATCH = 128, 256, 256


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    rollout_length: int
    minibatch_size: int
    timed_rollouts: int  # After one that warms up.
    convolutions: tuple[tuple[int, int, int], ...]  # Channels, kernel, stride.
    epochs: int = 4

    @property
    def frames_per_batch(self) -> int:
        return self.num_envs * self.rollout_length


WORKLOADS = {
    "minigrid": Workload("MiniGrid-KeyCorridorS3R3-v0", 16, 128, 256, 2, ((16, 2, 1), (32, 2, 1), (64, 2, 1))),
    # A quarter of the paper's rollout, to keep the benchmark short. The work for each step is the same.
    "atari": Workload("QbertNoFrameskip-v4", 32, 32, 512, 1, ((32, 8, 4), (64, 4, 2), (64, 3, 1))),
}
