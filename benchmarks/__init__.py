"""Measurements on this machine. `./run benchmark` runs them."""
