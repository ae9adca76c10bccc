"""Rules, unrolled into a plan of versions, put in order and cut into frames."""
