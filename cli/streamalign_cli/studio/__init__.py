"""A Label Studio ML backend in front of a server."""
