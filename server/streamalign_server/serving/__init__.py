"""The readers' side: the version that is served, and the way from pixels to answers."""
