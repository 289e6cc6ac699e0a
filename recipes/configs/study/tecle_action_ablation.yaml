about: TeCLE's Figure 7, with and without the action as the CVAE's condition
settings: {preset: paper, bonus: tecle, frames: 1.0e+6}
grid:
  env: [MiniGrid-DoorKey-8x8-v0, MiniGrid-DoorKey-16x16-v0]
  bonus.action_conditioned: [true, false]
  seed: [1, 3, 5]
