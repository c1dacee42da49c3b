"""Redis and disk: counters, rule versions and membership."""
