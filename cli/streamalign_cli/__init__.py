"""The `streamalign` command. Its interface is the command line; the modules here are internal."""
