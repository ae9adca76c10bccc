"""Events from tables and live streams, in batches that carry their position in the source."""
