"""The one score, and its fit to a set of examples. Nothing here imports TensorFlow.

Examples come class after class, and `owners` [N] gives each one's class, from 0 to C − 1.
"""
