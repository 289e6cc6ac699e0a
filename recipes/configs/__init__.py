"""Presets and named studies."""
