about: the Atari rows of TeCLE's Table 1 and its Figure 13
settings: {preset: paper, bonus: tecle, frames: 1.0e+7}
grid:
  env:
    - ALE/SpaceInvaders-v5
    - ALE/Enduro-v5
    - ALE/BankHeist-v5
    - ALE/Solaris-v5
  bonus.beta: [-1, 0, 0.5, 1, 2]
  seed: [1, 3, 5]
