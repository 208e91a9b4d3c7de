"""The HTTP app: keys, limits, uploads, decoding and routes. It imports no torch."""
