"""Training scripts, their settings, run folders, reports and the command line."""
