"""Routes, and the checks in front of them."""
