"""Batched TorchRL envs, one file for each family. `factory.make_env` builds any of them."""
