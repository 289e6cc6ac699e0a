"""The base class, then one file for each method."""
