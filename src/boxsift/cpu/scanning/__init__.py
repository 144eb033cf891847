"""The first half of selection: reading the scores, and pooling the best."""
