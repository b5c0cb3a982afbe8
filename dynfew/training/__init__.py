"""Episodic training and plain pretraining."""
