"""What each kind of statement does, and what it makes stale."""
