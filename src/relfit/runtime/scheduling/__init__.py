"""The driver's side of a cluster: who holds what, whom to ask, and who is late."""
