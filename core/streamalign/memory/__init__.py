"""The closed-form memory over frozen features: its statistics, its samples, and what is solved from them."""
