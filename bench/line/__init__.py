"""The server on a line, and in other tools: each against the real program, on loopback."""
