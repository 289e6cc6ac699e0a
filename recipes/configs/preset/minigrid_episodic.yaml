# PPO with an episodic bonus, under minigrid_fast.
when:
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
