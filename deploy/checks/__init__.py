"""Checks of the deployment that are too slow or too privileged for `make test`. docs/deployment.md lists them."""
