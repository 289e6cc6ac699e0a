frames: 300000
num_envs: 32
rollout_length: 64
epochs: 4
minibatch_size: 256
lr: 1.0e-3
entropy_coeff: 0.003
# Rewards come on any scale here.
agent: {hidden: [64, 64], value_momentum: 0.9}
bonus: {weight: 0.3, normalize: standardize, normalize_momentum: 0.9}
