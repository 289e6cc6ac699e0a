# PPO with the default bonus, under atari_fast.
rollout_length: 32
epochs: 3
lr: 1.5e-3
lr_halving_frames: 2.0e+6
gamma: 0.997
gae_lambda: 0.9
# With less, the action that the next room needs is seldom tried.
entropy_coeff: 0.02
# An agent that fears for each life waits in a safe corner.
life_loss_terminal: false
patience: 300
agent: {architecture: small_patches, hidden: [128], layer_norm: true, center_images: true, value_momentum: 0.95}
imitation: {weight: 0.3, rows: 64}
# A first key does not end the search, so the bonus does not yield.
bonus: {frontier: true, milestones: true, weight: 0.4, yielding: 0, normalize: return_std, normalize_momentum: 0.99}
when:
  extrinsic_weight=0,0.0:
    bonus: {milestones: false}
