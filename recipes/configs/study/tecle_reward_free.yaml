about: TeCLE's Figure 8, Atari without extrinsic reward
settings: {preset: paper, extrinsic_weight: 0, frames: 1.0e+7}
grid:
  env:
    - ALE/SpaceInvaders-v5
    - ALE/BankHeist-v5
  bonus:
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 2}
  seed: [1, 3, 5]
