about: KeyCorridorS6R3 with a TV, the default bonus beside RND
settings: {env: MiniGrid-KeyCorridorS6R3-v0, noise: shuffle, frames: 2.0e+6, agent_of: repeatable_novelty}
grid:
  bonus: [repeatable_novelty, rnd]
  seed: [1, 3, 5]
