# PPO on pictures, under gymnasium_fast. Reading them takes long to learn, so the steps are smaller and last longer.
include: images
epochs: 3
lr: 7.0e-4
lr_halving_frames: 500000
entropy_coeff: 0.01
ppo: {normalize_advantage: true}
agent: {center_images: true}
# Without it, a good explorer may pass by a goal that it has already found. Pictures are large, so it keeps few.
imitation: {weight: 0.01, rows: 64, capacity: 4096}
