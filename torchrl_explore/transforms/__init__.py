"""Transforms without weights: noise, bonus normalisation and coverage."""
