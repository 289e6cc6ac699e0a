env: CartPole-v1
env_options:
  max_episode_steps: 20
backend: gymnasium
noise:
  name: []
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
  name: byol_hindsight+episodic_count
  keys: null
  weight: 0.15
  yielding: 4.0
  schedule: constant
  decay_frames: 1000000
  normalize: centered
  normalize_momentum: null
  discount: 0.98
  episodic: true
  belief_size: 4
  hidden: 4
preset: fast
agent_of: null
algorithm: ppo
seed: 0
frames: 192
stop_return: null
out: run2
init_from: null
num_envs: 4
rollout_length: 16
stagger: true
epochs: 1
minibatch_size: 32
lr: 0.003
lr_drop_frames: null
lr_halving_frames: 100000
max_grad_norm: 0.5
gamma: 0.99
gae_lambda: 0.95
entropy_coeff: 0.005
critic_coeff: 0.5
balance: auto
extrinsic_weight: 1.0
clip_reward: false
life_loss_terminal: false
agent:
  architecture: fast
  hidden:
  - 4
  layer_norm: true
  standardize: true
  separate_critic: true
  recurrent_size: 0
  sequence_length: 16
  share_belief: false
  value_momentum: 0.9
ppo:
  clip: 0.2
  normalize_advantage: false
  bounds_coeff: 0.0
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
  max_steps: 10000
coverage_frames: 0
map: auto
log_every: 0
logger: null
checkpoint_seconds: 60.0
progress: false
record:
  format_version: 2
  given:
    env: CartPole-v1
    env_options.max_episode_steps: 20
    bonus.name: byol_hindsight+episodic_count
    num_envs: 4
    rollout_length: 16
    minibatch_size: 32
    epochs: 1
    agent.hidden:
    - 4
    bonus.hidden: 4
    bonus.belief_size: 4
  own_keys: []
  own_transforms: []
  recipe:
    name: ppo.py
    digest: e2415b5adb1ed2b1
    packaged_in: 0.4.0
    bonus_digest: null
  versions:
    python: 3.11.7
    torchrl-explore: 0.4.0
    torch: 2.13.0+cpu
    torchrl: 0.15.0
    tensordict: 0.15.7
    gymnasium: 1.4.0
    minigrid: 3.4.0
    ale-py: 0.12.1
