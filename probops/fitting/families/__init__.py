"""`Distribution.fit`: a batch of independent fits, each from a start that its family finds."""
