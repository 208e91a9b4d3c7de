"""A file of routes for each job. A route checks its request, and makes a call of models/calls."""
