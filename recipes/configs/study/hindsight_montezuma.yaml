about: Curiosity in Hindsight's Figure 6, rooms with and without sticky actions
settings: {preset: paper, env: MontezumaRevengeNoFrameskip-v4, frames: 1.2288e+10}
grid:
  noise: [sticky, none]
  bonus: [byol_hindsight, byol_explore]
  extrinsic_weight: [0, 1]
  seed: [1, 3, 5]
