"""Selection: scan the scores for candidates, and keep the best in rounds, or all at once if they are very many."""
