about: noisy DoorKey-8x8 of TeCLE's Figure 4, on one layout, until it is solved
settings:
  preset: paper
  env: MiniGrid-DoorKey-8x8-v0
  env_options: {layout_seed: 0}
  noise: shuffle
  frames: 2.0e+6
  stop_return: 0.9
grid:
  bonus:
    - none
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 0}
    - {bonus: tecle, bonus.beta: 2}
    - {bonus: tecle, bonus.beta: -1, bonus.action_conditioned: false}
  seed: [1, 3, 5]
