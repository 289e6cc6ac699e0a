about: Curiosity in Hindsight's Figure 7, sticky hard-exploration games
settings: {preset: paper, noise: sticky, frames: 4.9152e+9}
grid:
  env:
    - AlienNoFrameskip-v4
    - FreewayNoFrameskip-v4
    - GravitarNoFrameskip-v4
    - HeroNoFrameskip-v4
    - MontezumaRevengeNoFrameskip-v4
    - PitfallNoFrameskip-v4
    - PrivateEyeNoFrameskip-v4
    - VentureNoFrameskip-v4
  bonus: [byol_hindsight, byol_explore]
  extrinsic_weight: [0, 1]
  seed: [1]
