about: Curiosity in Hindsight's Figure 5, on our maze with the fast preset
settings: {preset: fast, env: maze}
grid:
  noise: [none, brownian, pixels, on_demand]
  bonus: [byol_hindsight, byol_explore, rnd]
  seed: [1, 3, 5]
