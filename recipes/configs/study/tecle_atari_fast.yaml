about: one of TeCLE's sticky Atari games with the fast preset
settings: {preset: fast, env: ALE/SpaceInvaders-v5, frames: 1.0e+6}
grid:
  bonus: [none, icm, rnd, tecle]
  seed: [1, 3, 5]
