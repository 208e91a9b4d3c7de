"""What every request meets first: keys, limits, parsing and decoding. It has no torch, so it can run in workers."""
