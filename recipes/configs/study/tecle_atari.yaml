about: TeCLE's Figures 6 and 14, its ten sticky Atari games
settings: {preset: paper, frames: 1.0e+7}
grid:
  env:
    - ALE/SpaceInvaders-v5
    - ALE/Enduro-v5
    - ALE/BankHeist-v5
    - ALE/Solaris-v5
    - ALE/Alien-v5
    - ALE/MontezumaRevenge-v5
    - ALE/MsPacman-v5
    - ALE/Qbert-v5
    - ALE/Skiing-v5
    - ALE/Zaxxon-v5
  bonus:
    - none
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 2}
  seed: [1, 3, 5]
