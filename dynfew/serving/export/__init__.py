"""SavedModels with a signature for each example count, and LiteRT files."""
