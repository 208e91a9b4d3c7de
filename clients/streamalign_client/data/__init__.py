"""Finds images and their labels, wherever they lie and however they are laid out."""
