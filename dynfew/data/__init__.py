"""Images, labelled image sets and the batcher."""
