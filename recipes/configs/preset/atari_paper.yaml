# TeCLE's Tables 4 to 6. Its stickiness comes with ALE/…-v5 ids, or with noise=sticky.
frames: 1.0e+7
env_options: {max_steps: 4500}  # Table 4's 18,000 frames.
num_envs: 32
rollout_length: 128
epochs: 4
minibatch_size: 512
lr: 1.0e-4
gamma: 0.999
gae_lambda: 0.95
entropy_coeff: 0.001
critic_coeff: 0.5
clip_reward: true
life_loss_terminal: true
ppo: {clip: 0.1}
agent: {architecture: tecle_policy, hidden: [448]}
bonus: {weight: 1.0, normalize: return_std, discount: 0.99, episodic: false}
eval: {num_envs: 20}
checkpoint_seconds: 300
when:
  memory=episodic:
    include: episodic_stream
  bonus=tecle,icm,icm_hindsight:
    bonus: {architecture: tecle_embedding, hidden: 256, lr: 1.0e-4, epochs: 4}
  bonus=tecle:
    bonus: {standardize: true, sharpness: 1.0}
  bonus=icm_hindsight:
    bonus: {critic: pairwise, lam: 1.0}
  bonus=rnd:
    bonus: {architecture: nature, features: 512, hidden: 512, lr: 1.0e-4, epochs: 4}
  bonus=byol_explore,byol_hindsight:
    include: byol_paper
    life_loss_terminal: false
    agent: {center_images: true}  # Not in the paper. The shared encoder's embeddings would drift to one point.
    noise: {sticky_probability: 0.1}
  algorithm=dqn:
    dqn: {buffer_size: 50000}
