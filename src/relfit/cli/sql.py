"""`relfit sql`."""


def sql() -> None:
    """Run a SQL script, or give a prompt."""
