# Curiosity in Hindsight, Section 5.1: 100k learner steps of 32 × 128, with no extrinsic reward.
include: hindsight_agent
frames: 4.096e+8
extrinsic_weight: 0
when:
  bonus=byol_explore,byol_hindsight:
    include: byol_paper
  bonus=icm,rnd,icm_hindsight:
    bonus: {architecture: residual, features: 512, hidden: 512, lr: 1.0e-4}
