"""Rules, materialised versions and models in a database file."""
