about: one of TeCLE's sticky Atari games with the fast preset's agent
settings:
  preset: fast
  env: ALE/SpaceInvaders-v5
  frames: 1.0e+6
  # The paper's weights. The default balance would all but switch the bonus off, since this game's reward is dense.
  balance: fixed
  bonus: {weight: 1.0, normalize: return_std, normalize_momentum: null}
grid:
  bonus: [none, icm, rnd, tecle]
  seed: [1, 3, 5]
