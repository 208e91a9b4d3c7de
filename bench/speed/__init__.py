"""Speed beside the baselines. Contestants take turns in one run, and a result is a ratio of medians."""
