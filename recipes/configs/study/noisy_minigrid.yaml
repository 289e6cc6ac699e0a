about: the ten tasks of TeCLE's Table 1 with the TV on and the fast preset, beside our default
settings: {preset: fast, noise: shuffle, frames: 300000}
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
  bonus:
    - none
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 2}
    - repeatable_novelty
  seed: [1, 3, 5]
