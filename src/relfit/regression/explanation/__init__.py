"""What a reviewer asks of a model: its inputs, the effect of each, and one row's prediction."""
