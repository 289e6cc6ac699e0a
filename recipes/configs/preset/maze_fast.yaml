frames: 1.0e+6
num_envs: 32
rollout_length: 64
epochs: 2
minibatch_size: 512
lr: 1.0e-3
extrinsic_weight: 0
entropy_coeff: 0.01
ppo: {normalize_advantage: false}
bonus: {weight: 0.2, normalize: standardize, normalize_momentum: 0.9}
when:
  bonus=byol_explore,byol_hindsight:
    bonus: {horizon: 1, sequence_length: 8, target_momentum: 0.999, lr: 7.0e-4}
