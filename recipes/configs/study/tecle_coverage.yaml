about: TeCLE's Figures 3 and 12, state coverage over 200k frames
settings: {preset: paper, frames: 200000, coverage_frames: 200000, env_options: {layout_seed: 0}}
grid:
  env: [MiniGrid-DoorKey-16x16-v0, MiniGrid-Empty-16x16-v0]
  bonus:
    - none
    - icm
    - rnd
    - {bonus: tecle, bonus.beta: -1}
    - {bonus: tecle, bonus.beta: 2}
    - {bonus: tecle, bonus.beta: 0}
    - {bonus: tecle, bonus.beta: 0.5}
    - {bonus: tecle, bonus.beta: 1}
  seed: [1, 3, 5]
