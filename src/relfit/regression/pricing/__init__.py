"""A tariff's tables and checks: relativities, lift, and actual against expected."""
