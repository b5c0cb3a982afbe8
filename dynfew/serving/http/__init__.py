"""`dynfew serve`: TF Serving's REST API for a gallery, a model or a backbone."""
