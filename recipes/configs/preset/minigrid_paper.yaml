# TeCLE's Tables 5 and 6. ICM and RND use its embedding network, as the paper gives them no other.
num_envs: 16
rollout_length: 128
epochs: 4
minibatch_size: 256
lr: 1.0e-3
gamma: 0.99
gae_lambda: 0.95
entropy_coeff: 0.01
critic_coeff: 0.5
# Algorithm 1 adds the advantages as they are. Normalised, a bonus that says nothing still drives the policy into a corner.
ppo: {clip: 0.2, normalize_advantage: false}
agent: {architecture: tecle_policy, hidden: [448]}
bonus: {weight: 1.0, normalize: return_std, discount: 0.99, episodic: false}
when:
  memory=episodic:
    include: episodic_stream
  bonus=tecle,icm,rnd,icm_hindsight:
    bonus: {architecture: tecle_embedding, hidden: 256, lr: 1.0e-3, epochs: 4}
  bonus=tecle:
    # The paper leaves the features' scale open. At a small one, rare views pay no more than common ones.
    bonus: {standardize: true, sharpness: 16.0}
  bonus=icm_hindsight:
    bonus: {critic: pairwise, lam: 1.0}
  bonus=byol_explore,byol_hindsight:
    include: byol_paper
