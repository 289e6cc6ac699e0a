about: sticky Montezuma's Revenge, the default bonus beside RND
settings: {env: ALE/MontezumaRevenge-v5, frames: 5.0e+6, agent_of: repeatable_novelty}
grid:
  bonus: [repeatable_novelty, rnd]
  seed: [1, 3, 5]
