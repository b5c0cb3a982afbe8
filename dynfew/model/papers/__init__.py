"""The papers' heads on raw features, as written, and their baselines."""
