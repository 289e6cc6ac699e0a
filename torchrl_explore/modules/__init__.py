"""The networks and memories that bonuses and agents are built from."""
