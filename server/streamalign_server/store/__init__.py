"""What is kept: the log and the lease in Redis, checkpoints, images, and the data directory."""
