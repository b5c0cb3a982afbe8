"""Names the class of an image: the first kind of classifier."""
