"""The public API. TensorFlow loads only inside the calls that need it."""
