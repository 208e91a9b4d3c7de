"""The models of a process, and the calls that any protocol makes of them."""
