about: five β on noisy DoorKey-8x8, with a fixed layout and with random ones
settings: {preset: paper, env: MiniGrid-DoorKey-8x8-v0, bonus: tecle, noise: shuffle, frames: 1.0e+6}
grid:
  env_options.layout_seed: [0, null]
  bonus.beta: [-1, 0, 0.5, 1, 2]
  seed: [1, 3, 5]
