"""The routes, in the models' process."""
