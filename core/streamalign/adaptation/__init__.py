"""The adapted view: gradient steps on the last blocks, and the guard that decides what they are worth."""
