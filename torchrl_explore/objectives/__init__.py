"""Advantages, losses and the optimiser that minimises them."""
