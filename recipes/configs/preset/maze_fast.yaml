frames: 2.1e+6
num_envs: 128
rollout_length: 16
stagger: true
epochs: 2
minibatch_size: 512
lr: 1.0e-3
# The policy follows the bonus from room to room, and a last stretch of small steps settles it.
lr_drop_frames: 2.0e+6
extrinsic_weight: 0
entropy_coeff: 0.01
ppo: {normalize_advantage: false}
bonus: {weight: 0.2, normalize: standardize, normalize_momentum: 0.9, episodic: false}
when:
  bonus=byol_explore:
    # BYOL-Hindsight's defaults, so that the two differ in the hindsight alone.
    bonus: {horizon: 1, target_half_life: 300, sequence_length: 4, features: 16, belief_size: 16, hidden: 96, lr: 2.0e-3}
