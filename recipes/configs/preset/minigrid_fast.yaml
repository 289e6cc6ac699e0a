num_envs: 64
rollout_length: 32
epochs: 4
minibatch_size: 512
lr: 1.5e-3
extrinsic_weight: 10
bonus: {weight: 0.1, normalize: standardize, normalize_momentum: 0.9}
