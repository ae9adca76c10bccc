"""From a query's text to a tree in which each name is resolved, and each tensor operation typed."""
