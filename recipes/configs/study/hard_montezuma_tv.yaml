about: sticky Montezuma's Revenge with a TV, the default bonus beside RND
settings: {env: ALE/MontezumaRevenge-v5, noise: static, frames: 2.0e+6, agent_of: repeatable_novelty}
grid:
  bonus: [repeatable_novelty, rnd]
  seed: [1, 3, 5]
