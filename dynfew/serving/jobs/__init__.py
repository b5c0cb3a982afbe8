"""`dynfew predict --output`: jobs that resume, on one machine or on a cluster."""
