env: MiniGrid-Empty-5x5-v0
env_options:
  view: rgb
  tile_size: 4
backend: envpool
noise:
  name:
  - static
  trigger: null
  patch_size: null
  sticky_probability: 0.25
  sigma: null
  relative_sigma: 0.1
  pixel_probability: 0.25
  density: 0.25
  entries: null
  side: null
  scale: 1.0
bonus:
  name: byol_hindsight
  keys: null
  weight: 0.02
  yielding: 4.0
  schedule: constant
  decay_frames: 1000000
  normalize: standardize
  normalize_momentum: 0.9
  discount: 0.99
  episodic: true
  action_size: 16
  architecture: small_patches
  belief_size: 4
  critic: dot
  epochs: 1
  features: 4
  generator_gain: 0.1
  hidden: 4
  hindsight_size: 2
  horizon: 1
  invariance_weight: 0.05
  lam: 0.1
  layers: 1
  loss_weight: 5.0
  lr: 0.002
  max_grad_norm: 5.0
  negatives: 32
  sequence_length: 4
  target_half_life: 300
  target_momentum: 0.99
  temperature: 0.5
preset: fast
agent_of: null
algorithm: ppo
seed: 0
frames: 192
stop_return: null
out: run_format_5_hindsight
init_from: null
num_envs: 4
rollout_length: 16
stagger: false
patience: null
epochs: 1
minibatch_size: 32
lr: 0.0015
lr_drop_frames: null
lr_halving_frames: null
max_grad_norm: 0.5
gamma: 0.99
gae_lambda: 0.95
entropy_coeff: 0.02
critic_coeff: 0.5
balance: auto
extrinsic_weight: 1.0
clip_reward: false
life_loss_terminal: false
agent:
  architecture: small_patches
  hidden:
  - 4
  layer_norm: true
  standardize: false
  center_images: false
  separate_critic: false
  recurrent_size: 0
  sequence_length: 16
  share_belief: false
  value_momentum: null
ppo:
  clip: 0.2
  normalize_advantage: false
  bounds_coeff: 0.0
imitation:
  weight: 0.0
  horizon: 256
  capacity: 16384
  rows: 256
vmpo:
  eta: 0.5
  alpha: 0.5
  epsilon_eta: 0.01
  epsilon_alpha: 0.005
dqn:
  buffer_size: 100000
  warmup_frames: 2000
  updates_per_batch: 16
  target_momentum: 0.98
  return_steps: 1
  epsilon_start: 1.0
  epsilon_end: 0.02
  epsilon_frames: 20000
sac:
  buffer_size: 100000
  warmup_frames: 2000
  updates_per_batch: 16
  target_momentum: 0.98
  return_steps: 1
  temperature: 0.1
  target_entropy: -1.0
device: auto
precision: auto
threads: null
workers: 0
overlap: false
worker_backend: process
eval:
  episodes: 2
  every: 0
  greedy: false
  noise: null
  num_envs: 100
  max_steps: 100000
coverage_frames: 0
map: auto
log_every: 0
logger: null
checkpoint_seconds: 60.0
progress: false
record:
  format_version: 5
  given:
    env: MiniGrid-Empty-5x5-v0
    env_options.view: rgb
    env_options.tile_size: 4
    noise.name:
    - static
    num_envs: 4
    rollout_length: 16
    minibatch_size: 32
    epochs: 1
    agent.hidden:
    - 4
    agent.architecture: small_patches
    bonus.name: byol_hindsight
    bonus.architecture: small_patches
    bonus.hidden: 4
    bonus.features: 4
    bonus.belief_size: 4
    bonus.hindsight_size: 2
  own_keys: []
  own_transforms: []
  recipe:
    name: ppo.py
    digest: e113695ddf5e3fef
    packaged_in: 0.7.0
    bonus_digest: null
  versions:
    python: 3.14.8
    torchrl-explore: 0.7.0
    torch: 2.16.0
    torchrl: 0.15.1
    tensordict: 0.16.2
    gymnasium: 1.4.0
    minigrid: 3.4.0
    ale-py: 0.12.1
    envpool: 1.2.7
