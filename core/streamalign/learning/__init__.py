"""The learners. Their state is immutable: an update builds a new one, or fails and changes nothing."""
