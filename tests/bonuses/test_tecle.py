import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence

from helpers import REWARD, close, trained
from torchrl_explore import ColoredNoise, TeCLE, make_env


def reference(bonus, batch):
    """Equations 3 to 8, from the CVAE's two MLPs."""
    cvae = bonus.cvae.module
    target = (bonus.sharpness * bonus.embedding(batch["next", "observation"])).sigmoid()
    condition = cvae.condition.weight.T[batch["action"]]
    mean, log_variance = cvae.encoder(torch.cat([target, condition], -1)).chunk(2, -1)
    posterior = Normal(mean, log_variance.exp().sqrt())
    latent = mean + batch["bonus", "noise"] * posterior.stddev
    return target, cvae.decoder(torch.cat([latent, condition], -1)).sigmoid(), posterior


def test_bonus_is_the_l2_norm_of_the_reconstruction_error():
    bonus, batch = trained(TeCLE)
    actual = bonus(batch)[REWARD].squeeze(-1)
    target, rebuilt, _ = reference(bonus, batch)
    assert close(actual, (rebuilt - target).square().sum(-1).sqrt().detach())
    assert not close(actual, (rebuilt - target).square().sum(-1).detach())


def test_loss_is_an_elbo_on_the_noise_that_each_step_was_scored_with():
    bonus, batch = trained(TeCLE)
    rows = bonus(batch).reshape(-1)[torch.randperm(batch.numel())[:50]]
    target, rebuilt, posterior = reference(bonus, rows)
    losses = bonus.loss(rows)
    assert close(
        losses["loss_reconstruction"], -Bernoulli(rebuilt, validate_args=False).log_prob(target).sum(-1).mean().detach()
    )
    assert close(losses["loss_kl"], kl_divergence(posterior, Normal(0, 1)).sum(-1).mean().detach())
    rows["bonus", "noise"] = 10 * torch.randn_like(rows["bonus", "noise"])
    assert bonus.loss(rows)["loss_reconstruction"] != losses["loss_reconstruction"]


def test_only_the_inverse_model_trains_the_embedding():
    bonus, batch = trained(TeCLE)
    losses = bonus.loss(bonus(batch))
    (losses["loss_reconstruction"] + losses["loss_kl"]).backward()
    assert all(weight.grad is None or not weight.grad.any() for weight in bonus.embedding.parameters())
    losses["loss_inverse"].backward()
    assert all(weight.grad.any() for weight in bonus.embedding.parameters())


@pytest.mark.parametrize(("beta", "low", "high"), [(-1, -0.6, -0.25), (0, -0.1, 0.1), (2, 0.9, 1)])
def test_noise_is_coloured_along_time_and_not_across_envs_or_latents(beta, low, high):
    bonus, batch = trained(TeCLE, steps=80, beta=beta)
    noise = bonus(batch)["bonus", "noise"]

    def neighbours(axis):
        return float((noise * noise.roll(1, axis)).mean() / noise.square().mean())

    assert low < neighbours(1) < high
    assert abs(neighbours(0)) < 0.35
    assert abs(neighbours(2)) < 0.35
    assert close(noise.transpose(0, 1), ColoredNoise(beta, (3, 16), seed=bonus.noise.seed).sample(128)[48:])


@pytest.mark.parametrize("conditioned", [True, False])
def test_the_ablation_ignores_the_action(conditioned):
    (bonus, batch), (twin, _) = (trained(TeCLE, action_conditioned=conditioned) for _ in range(2))
    other = batch.clone().set("action", (batch["action"] + 1) % 3)
    assert torch.equal(bonus(batch)[REWARD], twin(other)[REWARD]) != conditioned


def test_paper_networks_are_table_6():
    bonus = TeCLE.from_env(make_env("MiniGrid-Empty-5x5-v0"), architecture="tecle_embedding")
    convolutions = [layer for layer in bonus.embedding.modules() if isinstance(layer, nn.Conv2d)]
    assert [(c.out_channels, c.kernel_size, c.stride, c.padding) for c in convolutions] == [
        (32, (3, 3), (2, 2), (1, 1))
    ] * 3
    widths = [layer.out_features for layer in bonus.cvae.modules() if isinstance(layer, nn.Linear)]
    assert widths == [16, 32, 32, 64, 256, 128, 2 * 16, 64, 128, 256, 32]


def test_networks_lift_out_as_tensordict_modules():
    bonus, batch = trained(TeCLE)
    assert torch.equal(bonus.embedding(batch.clone())["features"], bonus.embedding(batch["observation"]))
