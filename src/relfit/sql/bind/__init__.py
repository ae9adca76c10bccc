"""From a query's text to a tree in which each tensor operation has its meaning."""
