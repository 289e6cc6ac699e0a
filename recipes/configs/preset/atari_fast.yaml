include: balanced
frames: 1.0e+7
num_envs: 32
rollout_length: 64
epochs: 2
minibatch_size: 256
lr: 7.0e-4
clip_reward: true
life_loss_terminal: true
ppo: {clip: 0.2}
agent: {hidden: [256]}
bonus: {weight: 0.01}
eval: {num_envs: 20}
checkpoint_seconds: 300
when:
  memory=none:
    bonus: {normalize: standardize, normalize_momentum: 0.9, episodic: false}
  bonus=byol_hindsight:
    # Its defaults are sized for small worlds. These are BYOL-Explore's.
    bonus: {horizon: 8, target_half_life: 0, sequence_length: 16, features: 32, belief_size: 64, hidden: 128, lr: 1.0e-3}
  algorithm=ppo:
    when:
      bonus=repeatable_novelty:
        include: atari_frontier
  algorithm=dqn:
    lr: 2.5e-4
    minibatch_size: 64
    dqn: {buffer_size: 50000, warmup_frames: 20000, epsilon_frames: 250000, target_momentum: 0.995}
