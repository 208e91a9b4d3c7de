"""A model: its immutable state, the changes that lead from one state to the next, and what answers from it."""
