about: ViZDoom's MyWayHome with a TV, the default bonus beside RND
settings: {env: VizdoomMyWayHome-v1, noise: static, frames: 1.0e+6, agent_of: repeatable_novelty}
grid:
  bonus: [repeatable_novelty, rnd]
  seed: [1, 3, 5]
