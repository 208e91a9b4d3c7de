"""Inspection: the magnetic tiles, painted steel, and the peers."""
