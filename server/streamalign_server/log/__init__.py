"""Everything that lives in Redis: the log of changes, the lease and held images."""
