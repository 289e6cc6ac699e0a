about: TeCLE's Figures 4 and 5, against PPO, ICM and RND
settings: {preset: paper, frames: 1.0e+6}
grid:
  env:
    - MiniGrid-DoorKey-8x8-v0
    - MiniGrid-DoorKey-16x16-v0
    - MiniGrid-LavaCrossingS9N3-v0
    - MiniGrid-LavaCrossingS11N5-v0
    - MiniGrid-Dynamic-Obstacles-8x8-v0
    - MiniGrid-Dynamic-Obstacles-16x16-v0
    - MiniGrid-Empty-8x8-v0
    - MiniGrid-Empty-16x16-v0
    - MiniGrid-KeyCorridorS3R3-v0
    - MiniGrid-MultiRoom-N2-S4-v0
  noise: [shuffle, none]
  bonus:
    - none
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 2}
  seed: [1, 3, 5]
