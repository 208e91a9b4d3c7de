"""The one writer: applies the log, checkpoints and publishes."""
