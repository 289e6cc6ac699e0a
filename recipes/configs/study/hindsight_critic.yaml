about: BYOL-Hindsight's own defaults on the maze, with the critic and without
settings:
  env: maze
  num_envs: 128
  rollout_length: 16
  stagger: true
  bonus:
    name: byol_hindsight
    target_momentum: 0.99
    features: 16
    lam: 0.1
    invariance_weight: 0.05
    temperature: 0.5
    hindsight_size: 16
    generator_gain: 0.1
grid:
  noise: [none, brownian, pixels, on_demand]
  bonus.critic: [dot, null]
  seed: [1, 3, 5]
