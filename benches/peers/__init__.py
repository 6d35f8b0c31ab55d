"""Runs tensorferry and its peers in turn on the same data. See `make bench-peers`."""
