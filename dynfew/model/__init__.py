"""Class encoders, comparators, the network and the graph cache."""
