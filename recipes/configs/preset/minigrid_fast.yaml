include: balanced
num_envs: 64
rollout_length: 32
epochs: 4
minibatch_size: 512
lr: 1.0e-3
# Normalising would blow a faint bonus up to the size of a found reward.
ppo: {normalize_advantage: false}
when:
  memory=none:
    # A bonus without episodic memory helps less on random layouts, so it weighs less against entropy.
    entropy_coeff: 0.02
    bonus: {weight: 0.02, normalize: standardize, normalize_momentum: 0.9}
  algorithm=ppo:
    include: minigrid_episodic
    when:
      env_options.view=rgb:
        include: images
        imitation: {weight: 0.0}
