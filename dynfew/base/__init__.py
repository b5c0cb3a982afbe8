"""What every layer uses: arrays, TensorFlow's start, files, threads and progress."""
