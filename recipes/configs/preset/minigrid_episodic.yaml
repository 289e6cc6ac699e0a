# PPO with an episodic bonus, under minigrid_fast.
when:
  memory=episodic:
    # An episodic bonus guides every step, so one layer learns from it in a few large updates. The others need many.
    num_envs: 128
    rollout_length: 16
    epochs: 2
    minibatch_size: 1024
    lr: 1.0e-2
    max_grad_norm: 0.2
    gae_lambda: 0.88
    entropy_coeff: 0.03
    agent: {hidden: [128], layer_norm: true}
    # On a long task a success is rare at first, and one update on it is not enough.
    imitation: {weight: 0.01}
    # Its views change at every step, so the bonus need not look far ahead, and a death then costs less.
    bonus: {discount: 0.97}
    when:
      bonus!=repeatable_novelty:
        bonus: {lr: 3.0e-3}
  bonus=ride:
    bonus: {weight: 0.15, lr: 3.0e-4}
  bonus=noveld:
    bonus: {weight: 0.15, lr: 3.0e-4}
  bonus=etd:
    # Its authors' 64 features and 4 epochs. A bonus gets no more epochs than its agent.
    bonus: {weight: 0.06, lr: 1.0e-3, features: 32, epochs: 4}
  bonus=ec:
    # In a small room few views are hard to reach, so a higher threshold lets more into the memory.
    bonus: {weight: 0.06, epochs: 2, threshold: 0.8}
  bonus=drnd:
    when:
      agent_of=repeatable_novelty:
        bonus: {weight: 0.06, lr: 3.0e-3, epochs: 2}
