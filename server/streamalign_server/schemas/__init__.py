"""The JSON of the HTTP contract."""
