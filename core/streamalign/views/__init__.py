"""The ways in which a model sees an image. `view.py` says what each provides."""
