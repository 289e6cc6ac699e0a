import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchrl_explore import ColoredNoise

BETAS = [-1, 0, 0.5, 1, 2]


@pytest.mark.parametrize("beta", BETAS)
def test_spectral_slope_and_variance(beta):
    block = ColoredNoise(beta, (2000,), seed=0).sample(128).numpy()
    power = (np.abs(np.fft.rfft(block, axis=0)) ** 2).mean(1)[1:-1]
    assert np.polyfit(np.log(np.arange(1, 64)), np.log(power), 1)[0] == pytest.approx(-beta, abs=0.03)
    assert block.var(0).mean() == pytest.approx(1, abs=0.05)
    assert (block**2).mean() == pytest.approx(1.3 if beta == 2 else 1, abs=0.12)


@pytest.mark.parametrize("beta", BETAS)
def test_single_steps_are_continuous_within_a_block_and_fresh_after_it(beta):
    noise = ColoredNoise(beta, (4000,), block_length=32, seed=0)
    steps = torch.cat([noise.sample(1) for _ in range(33)])
    frequencies = np.abs(np.fft.fftfreq(32)).clip(min=1 / 32)
    expected = np.sum(frequencies**-beta * np.cos(2 * np.pi * np.arange(32) / 32)) / np.sum(frequencies**-beta)
    assert np.corrcoef(steps[10], steps[11])[0, 1] == pytest.approx(expected, abs=0.05)
    assert np.corrcoef(steps[31], steps[32])[0, 1] == pytest.approx(0, abs=0.05)
    assert not torch.equal(steps[0], steps[32])


@given(st.sampled_from(BETAS), st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_pieces_equal_the_whole_even_across_a_checkpoint(beta, sizes):
    whole, state, pieces = ColoredNoise(beta, (2, 3), block_length=16, seed=5), None, []
    for size in sizes:
        noise = ColoredNoise(beta, (2, 3), block_length=16, seed=5 if state is None else 6)
        noise.load_state_dict(state or noise.state_dict())
        pieces.append(noise.sample(size))
        state = noise.state_dict()
    assert torch.equal(torch.cat(pieces), whole.sample(sum(sizes)))
