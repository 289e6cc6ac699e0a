about: ObstructedMaze-Full with a TV, the default bonus beside RND
settings: {env: MiniGrid-ObstructedMaze-Full-v1, noise: shuffle, frames: 1.0e+7, agent_of: repeatable_novelty}
grid:
  bonus: [repeatable_novelty, rnd]
  seed: [1, 3, 5]
