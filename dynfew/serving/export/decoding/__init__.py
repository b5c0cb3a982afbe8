"""Decodes image files inside a graph, to the pixels that Pillow gives."""
