"""Networks that turn pixels into features, and the cache of those features."""
