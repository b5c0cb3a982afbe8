"""Whitening and calibration, fitted to a set of examples in NumPy."""
