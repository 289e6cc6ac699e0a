# The world model of Curiosity in Hindsight, whose belief the policy shares.
include: hindsight_agent
agent: {share_belief: true}
bonus:
  horizon: 8
  target_momentum: 0.99
  target_half_life: 0
  action_size: 32
  hidden: 512
  layers: 3
  loss_weight: 5
  sequence_length: 32
  lr: 1.0e-4
  max_grad_norm: 40
when:
  bonus=byol_hindsight:
    bonus:
      hindsight_size: 256
      generator_gain: 1.0
      critic: pairwise
      lam: 1.0
      invariance_weight: 1.0
      negatives: 32
      temperature: 0.5
