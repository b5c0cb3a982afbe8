"""Run in an environment of their own, which has PyTorch and neither dynfew nor TensorFlow."""
