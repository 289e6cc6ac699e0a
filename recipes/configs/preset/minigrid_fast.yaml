num_envs: 64
rollout_length: 32
epochs: 4
minibatch_size: 512
lr: 1.0e-3
extrinsic_weight: 30
# Normalising would blow a faint bonus up to the size of a found reward.
ppo: {normalize_advantage: false}
# With a stream that runs on through a death, an episodic bonus pays the agent to walk into lava and start afresh.
bonus: {weight: 0.1, normalize: standardize, normalize_momentum: 0.9, episodic: true}
when:
  bonus=none,tecle,icm,rnd,icm_hindsight,byol_explore,byol_hindsight,disagreement,ama,re3:
    # A bonus without episodic memory helps less on random layouts, so it weighs less against entropy.
    extrinsic_weight: 50
    entropy_coeff: 0.02
    bonus: {weight: 0.02}
  env=MiniGrid-Dynamic-Obstacles-*:
    # A collision costs 1 there. Weighed like the other tasks' rare rewards, it teaches the agent to stand still.
    extrinsic_weight: 3
  algorithm=ppo:
    include: minigrid_episodic
