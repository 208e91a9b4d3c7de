"""Replays labeled images as a stream, and scores the learner along the way."""
