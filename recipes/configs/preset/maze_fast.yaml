num_envs: 64
rollout_length: 32
epochs: 2
minibatch_size: 256
extrinsic_weight: 0
bonus: {normalize: byol}
