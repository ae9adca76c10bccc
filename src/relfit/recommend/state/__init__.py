"""What a recommender keeps, whichever ranker it uses."""
