"""The state that all rankers share: ids, seen items and popularity counts."""
