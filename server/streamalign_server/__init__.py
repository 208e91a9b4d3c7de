"""The service behind `streamalign serve`. Its interface is HTTP; the modules here are internal."""
