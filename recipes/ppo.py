"""On-policy training with any bonus or none: PPO, or V-MPO under `algorithm=vmpo`. Copy it and edit the loop."""

import math

from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer, SamplerWithoutReplacement
from torchrl.objectives import LossModule

from torchrl_explore import Agent, SelfImitation, TwoStreamGAE, VMPOLoss
from torchrl_explore.errors import require
from torchrl_explore.objectives.minibatches import RowStorage
from torchrl_explore.objectives.optimizer import Optimizer, window_length, windows
from torchrl_explore.objectives.ppo import AnalyticEntropyPPOLoss
from torchrl_explore.recipes import build, cli
from torchrl_explore.recipes.learner import Learner
from torchrl_explore.recipes.run import Run
from torchrl_explore.recipes.settings import Settings


def make_loss(settings: Settings, agent: Agent) -> LossModule:
    coefficients = {"critic_coeff": settings.critic_coeff, "entropy_coeff": settings.entropy_coeff}
    if settings.algorithm == "vmpo":
        return VMPOLoss(agent, **settings.vmpo.model_dump(), **coefficients)
    return AnalyticEntropyPPOLoss(  # A ClipPPOLoss.
        agent,
        agent.critic,  # The value head alone, so that the trunk runs once.
        clip_epsilon=settings.ppo.clip,
        normalize_advantage=settings.ppo.normalize_advantage,
        bounds_coeff=settings.ppo.bounds_coeff,
        loss_critic_type="l2",
        log_explained_variance=False,
        functional=False,
        **coefficients,
    )


def make_advantage(settings: Settings, agent: Agent) -> TwoStreamGAE:
    return TwoStreamGAE(
        agent.next_value,
        gamma=settings.gamma,
        intrinsic_gamma=settings.bonus.discount,
        lmbda=settings.gae_lambda,
        extrinsic_weight=settings.extrinsic_weight,
        intrinsic_episodic=settings.bonus.episodic,
        clip_reward=settings.clip_reward,
        life_loss_terminal=settings.life_loss_terminal,
    )


def make_buffer(run: Run, length: int) -> ReplayBuffer:
    """Holds one batch as windows of `length` steps, and deals them into equal minibatches."""
    settings = run.settings
    rows = settings.frames_per_batch // window_length(settings.rollout_length, length)
    minibatches = math.ceil(settings.frames_per_batch / settings.minibatch_size)
    return ReplayBuffer(
        storage=RowStorage(rows, device=run.device),  # A LazyTensorStorage.
        sampler=SamplerWithoutReplacement(drop_last=True),
        batch_size=max(1, rows // minibatches),
    )


def train(run: Run) -> None:
    settings, env = run.settings, run.env
    require(settings.replay is None, f"this recipe is on-policy; use recipes/{settings.algorithm}.py")
    agent = build.policy(settings, env)
    bonus, normalizer = build.bonus(settings, env, agent), build.normalizer(settings, run.device)
    collector = Collector(run.envs, agent, postproc=run.postproc(bonus, normalizer), **run.collector_options)
    advantage, loss = make_advantage(settings, agent), make_loss(settings, agent).to(run.device)
    optimizer = Optimizer(settings.lr, settings.max_grad_norm, eps=1e-5).to(run.device)
    imitation = SelfImitation(agent, gamma=settings.gamma, **settings.imitation.model_dump())
    length = settings.agent.sequence_length if agent.belief else 0
    learner = Learner(loss, optimizer, bonus, sequence_length=length, imitation=imitation)
    buffer, keys = make_buffer(run, learner.window), [*agent.training_keys, *bonus.batch_keys]

    parts = {"policy": agent, "bonus": bonus, "normalizer": normalizer, "loss": loss, "optimizer": optimizer}
    parts |= {"imitation": imitation}
    for batch in run.batches(collector, **parts):
        optimizer.lr = run.lr
        imitation.observe(advantage(batch, run.bonus_weight), advantage.rewards(batch))
        agent.rescale_targets(batch)
        bonus.observe(batch)
        buffer.empty()
        buffer.extend(windows(batch.select(*keys, strict=False), learner.window))
        for epoch in range(settings.epochs):
            for minibatch in buffer:
                run.record(learner.step(minibatch, train_bonus=epoch < bonus.epochs))


if __name__ == "__main__":
    cli.run_recipe(train)
