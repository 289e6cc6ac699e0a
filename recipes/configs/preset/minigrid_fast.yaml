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
  bonus=repeatable_novelty,episodic_count,e3b,ride,noveld,ngu,deir,etd:
    # An episodic bonus guides every step, so one layer learns from it in a few large updates. The others need many.
    num_envs: 128
    rollout_length: 16
    epochs: 2
    minibatch_size: 1024
    lr: 1.0e-2
    max_grad_norm: 0.2
    gae_lambda: 0.88
    entropy_coeff: 0.03
    agent: {hidden: [128]}
    # Against a recent mean, an agent whose short episodes are all new is punished for living longer.
    bonus: {weight: 0.15, normalize_momentum: null, lr: 3.0e-3}
  bonus=repeatable_novelty:
    bonus: {lifelong: true, aversion: 1.0, lr: 3.0e-2}
  bonus=e3b:
    # At the paper's ridge, an episode's first steps are worth hundreds of later ones and take up the whole scale.
    bonus: {ridge: 100, features: 64}
  bonus=ride:
    bonus: {weight: 0.04, lr: 3.0e-4}
