include: balanced
frames: 300000
num_envs: 32
rollout_length: 64
epochs: 4
minibatch_size: 256
lr: 3.0e-3
entropy_coeff: 0.005
agent: {hidden: [128, 128], value_momentum: 0.9, standardize: true}
eval: {max_steps: 10000}
when:
  algorithm=ppo,vmpo:
    stagger: true
  algorithm=ppo:
    minibatch_size: 512
    lr_halving_frames: 100000
    agent: {layer_norm: true}
    # The balance has set the scale, and normalising would hide how much better a rare, long success is.
    ppo: {normalize_advantage: false}
    when:
      observation=other:
        # On a shared trunk the values' gradient keeps reshaping the policy.
        agent: {separate_critic: true}
        bonus: {discount: 0.98}
      actions=continuous:
        # A deviation that has shrunk early keeps the agent at the first thing that pays.
        entropy_coeff: 0.02
        lr_halving_frames: 300000
        ppo: {bounds_coeff: 0.1}
      extrinsic_weight=0,0.0:
        bonus: {weight: 0.3}  # With no reward to leave room for, it weighs more against the entropy.
        when:
          actions=continuous:
            # The bonus keeps moving the goal, so the agent follows it in more and smaller steps, and at full force.
            epochs: 8
            lr_halving_frames: 100000
            ppo: {bounds_coeff: 0.01}
            bonus: {weight: 0.6}
      observation=image:
        include: gymnasium_images
  observation=image:
    include: images
