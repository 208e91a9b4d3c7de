"""The work of `streamalign score`."""
