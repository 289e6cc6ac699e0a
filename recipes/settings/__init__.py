"""Every setting of a run, with its type and range. `docs/settings.md` explains them; presets supply tuned values."""

import contextlib
import math
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from torchrl_explore.envs.families import env_family
from torchrl_explore.errors import require, require_choice
from torchrl_explore.recipes.settings import factories

RECENT_EPISODES = 100  # What `return` and `stop_return` average over.
TV_NOISES = ("shuffle", "static", "patch")
NOISES = (*TV_NOISES, "sticky", "gaussian", "pixels", "on_demand", "brownian", "white", "clock", "drift")
OFF_POLICY = ("dqn", "sac")
LR_DROP = 0.1
# Sizes that cost time and not memory, so that no check of memory would catch a slip of the keyboard.
MOST_FRAMES = 10**14
MOST_REPEATS = 100_000  # Of epochs, updates and evaluation episodes.
MOST_ENTRIES = 100_000
MOST_PROCESSES = 1024  # Of workers and threads.
MOST_LAYERS = 100
SUFFIXES = {"k": "e3", "M": "e6", "m": "e6", "K": "e3"}


def whole(value: Any) -> Any:
    """`1e6`, `1_000_000` and `1M` as numbers. Pydantic then accepts a float only if it is whole."""
    require(not isinstance(value, bool), "should be a number")
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(re.sub("[kKmM]$", lambda match: SUFFIXES[match[0]], value.strip()))
    return value


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def named(value: Any) -> Any:
    return "none" if value is None else value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def noise_kinds(value: Any) -> list[str]:
    """`shuffle+sticky`, `shuffle,sticky` and a list all name the same noise."""
    names = value if isinstance(value, list) else re.split(r"[+,\s]+", str(value or "none").strip())
    kinds = {str(name).lower().replace("-", "_") for name in names} - {"none"}
    for kind in kinds:
        require_choice("noise", kind, ("none", *NOISES))
    require(len(kinds & set(TV_NOISES)) <= 1, "one TV at a time: choose one of shuffle, static and patch")
    return [kind for kind in NOISES if kind in kinds]


Whole = Annotated[int, BeforeValidator(whole)]
Count = Annotated[Whole, Field(ge=1)]
Repeats = Annotated[Count, Field(le=MOST_REPEATS)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Lower = BeforeValidator(lower)
NoiseKinds = Annotated[list[str], BeforeValidator(noise_kinds)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, ser_json_inf_nan="constants"
    )


class NoiseSettings(Section):
    name: NoiseKinds = []
    trigger: Natural | Literal["remote"] | None = None
    patch_size: Count | None = None
    sticky_probability: Fraction = 0.25
    sigma: NonNegative | None = None
    relative_sigma: NonNegative = 0.1
    pixel_probability: Fraction = 0.25
    density: Fraction = 0.25
    entries: Annotated[Count, Field(le=MOST_ENTRIES)] | None = None
    side: Count | None = None
    scale: NonNegative = 1.0


class BonusSettings(Section):
    """Other keys are options of the bonus's `from_env`."""

    model_config = ConfigDict(extra="allow")
    name: str = "repeatable_novelty"
    keys: Annotated[list[str], BeforeValidator(listed), Field(min_length=1)] | None = None
    weight: NonNegative = 1.0
    yielding: NonNegative = 4.0
    schedule: Annotated[Literal["constant", "linear", "exponential"], Lower] = "constant"
    decay_frames: Count = 1_000_000
    normalize: Annotated[Literal["centered", "return_std", "standardize", "min_max", "byol", "none"], Lower] = (
        "centered"
    )
    normalize_momentum: Fraction | None = None
    discount: Fraction = 0.99
    episodic: bool = True

    def weight_at(self, frames: int) -> float:
        """Linear reaches 0 at `decay_frames`; exponential halves every `decay_frames`."""
        progress = frames / self.decay_frames
        return (
            self.weight * {"constant": 1, "linear": max(0, 1 - progress), "exponential": 0.5**progress}[self.schedule]
        )


class AgentSettings(Section):
    architecture: str = "fast"
    hidden: Annotated[list[Count], Field(min_length=1, max_length=MOST_LAYERS)] = [128, 128]
    layer_norm: bool = False
    standardize: bool = False
    center_images: bool = False
    separate_critic: bool = False
    recurrent_size: Natural = 0
    sequence_length: Count = 16
    share_belief: bool = False
    value_momentum: Fraction | None = None


class PPOSettings(Section):
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    normalize_advantage: bool = True
    bounds_coeff: NonNegative = 0.0


class ImitationSettings(Section):
    weight: NonNegative = 0.0
    horizon: Count = 256
    capacity: Count = 16_384
    rows: Count = 256


class VMPOSettings(Section):
    eta: Positive = 0.5
    alpha: Positive = 0.5
    epsilon_eta: Positive = 0.01
    epsilon_alpha: Positive = 0.005


class ReplaySettings(Section):
    """What the algorithms that learn from a buffer of past steps have in common."""

    buffer_size: Count = 100_000
    warmup_frames: Natural = 2_000
    updates_per_batch: Repeats = 16
    target_momentum: Fraction = 0.98
    return_steps: Count = 1


class DQNSettings(ReplaySettings):
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.02
    epsilon_frames: Count = 20_000


class SACSettings(ReplaySettings):
    temperature: Positive = 0.1
    target_entropy: Annotated[float, Field(lt=math.log(2))] = -1.0  # No policy on [−1, 1] has more than log 2.


class EvalSettings(Section):
    episodes: Repeats = 100
    every: Natural = 0
    greedy: bool = False
    noise: NoiseKinds | None = None
    num_envs: Count = 100
    max_steps: Count = 100_000


class Settings(Section):
    env: str = "MiniGrid-DoorKey-8x8-v0"
    env_options: dict[str, Any] = {}
    backend: Annotated[Literal["auto", "gymnasium", "envpool"], Lower] = "auto"
    noise: NoiseSettings = NoiseSettings()
    bonus: BonusSettings = BonusSettings()
    preset: Annotated[Literal["fast", "paper"], Lower] = "fast"
    agent_of: str | None = None  # The bonus whose preset supplies the agent and learner, if not this run's own.
    algorithm: Annotated[Literal["ppo", "vmpo", "dqn", "sac"], Lower] = "ppo"
    seed: Annotated[Natural, Field(lt=2**32)] = 0
    frames: Annotated[Count, Field(le=MOST_FRAMES)] = 1_000_000
    stop_return: float | None = None
    out: str | None = None
    init_from: str | None = None

    num_envs: Count = 16
    rollout_length: Count = 128
    stagger: bool = False
    patience: Count | None = None
    epochs: Repeats = 4
    minibatch_size: Count = 256
    lr: Positive = 1e-3
    lr_drop_frames: Count | None = None
    lr_halving_frames: Count | None = None
    max_grad_norm: Positive = 0.5
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    entropy_coeff: NonNegative = 0.01
    critic_coeff: Positive = 0.5
    balance: Annotated[Literal["auto", "fixed"], Lower] = "fixed"
    extrinsic_weight: NonNegative = 1.0
    clip_reward: bool = False
    life_loss_terminal: bool = False
    agent: AgentSettings = AgentSettings()
    ppo: PPOSettings = PPOSettings()
    imitation: ImitationSettings = ImitationSettings()
    vmpo: VMPOSettings = VMPOSettings()
    dqn: DQNSettings = DQNSettings()
    sac: SACSettings = SACSettings()

    device: Annotated[str, Lower] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Lower] = "auto"
    threads: Annotated[Count, Field(le=MOST_PROCESSES)] | None = None
    workers: Annotated[Natural, Field(le=MOST_PROCESSES)] = 0
    overlap: bool = False
    worker_backend: Annotated[Literal["process", "ray"], Lower] = "process"
    eval: EvalSettings = EvalSettings()
    coverage_frames: Natural = 0
    map: Annotated[str | Annotated[list[str], Field(min_length=2, max_length=2)], BeforeValidator(named)] = "auto"
    log_every: Natural = 0
    logger: Annotated[Literal["tensorboard", "wandb"] | None, Lower] = None
    checkpoint_seconds: NonNegative = 60
    progress: bool = True

    @property
    def frames_per_batch(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def replay(self) -> ReplaySettings | None:
        """The section of an off-policy algorithm, or None for one that learns from the latest batch."""
        return getattr(self, self.algorithm) if self.algorithm in OFF_POLICY else None

    def __getstate__(self) -> dict[Any, Any]:
        """A worker process gets the env's factory with the settings."""
        return super().__getstate__() | {"factory": factories.packed(self.env)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        factories.unpack(self.env, state["factory"])

    def lr_at(self, frames: int) -> float:
        slowing = 1 + frames / self.lr_halving_frames if self.lr_halving_frames else 1
        return self.lr / slowing * (LR_DROP if self.lr_drop_frames is not None and frames >= self.lr_drop_frames else 1)

    @model_validator(mode="after")
    def check_together(self) -> Settings:
        family, noises = env_family(self.env), self.noise.name + (self.eval.noise or [])
        require("brownian" not in noises or family == "maze", "noise=brownian moves the blocks of env=maze only")
        require(
            self.num_envs % max(1, self.workers) == 0,
            f"num_envs ({self.num_envs}) must divide among {self.workers} workers",
        )
        require(
            not self.agent.share_belief or self.agent.recurrent_size,
            "agent.share_belief needs agent.recurrent_size above 0",
        )
        require(
            self.replay is None or not self.agent.recurrent_size, f"algorithm={self.algorithm} has no recurrent agent"
        )
        require(
            not (self.agent.share_belief and self.bonus.keys),
            "bonus.keys needs agent.share_belief=false: a shared belief reads all that the agent sees",
        )
        require(self.workers or self.worker_backend != "ray", "worker_backend=ray needs workers=1 or more")
        require(self.workers or not self.overlap, "overlap=true needs workers=1 or more")
        require(self.frames_per_batch >= 2, "num_envs × rollout_length must be 2 or more")
        return self


# These say how a run is carried out, watched or ended. They may change when it resumes; the others define it.
ADJUSTABLE = (
    "frames",
    "stop_return",
    "out",
    "device",
    "threads",
    "worker_backend",
    "eval",
    "logger",
    "checkpoint_seconds",
    "progress",
)
