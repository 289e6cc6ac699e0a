frames: 2.1e+6
num_envs: 32
rollout_length: 64
epochs: 2
minibatch_size: 512
lr: 1.0e-3
# All episodes run in step, so at the full rate the policy fits their latest rooms and forgets the first.
lr_drop_frames: 2.0e+6
extrinsic_weight: 0
entropy_coeff: 0.01
ppo: {normalize_advantage: false}
bonus: {weight: 0.2, normalize: standardize, normalize_momentum: 0.9, episodic: false}
when:
  bonus=byol_explore,byol_hindsight:
    # A quick target sheds noise, and one that then settles keeps rare things, such as coins, from being shed too.
    bonus:
      target_momentum: 0.97
      target_half_life: 300
      horizon: 1
      sequence_length: 4
      features: 32
      belief_size: 16
      hidden: 96
      lr: 2.0e-3
  bonus=byol_hindsight:
    # A z this small cannot copy the outcome, so the critic has little to do. That is steadier than the method's defaults.
    bonus: {lam: 0.005, invariance_weight: 1.0, temperature: 2, hindsight_size: 4, generator_gain: 0.3}
