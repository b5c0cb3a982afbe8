"""One absl binary per command: flags in, library call, output."""
