"""The patch view of a model that has `good` classes, and its verdict."""
