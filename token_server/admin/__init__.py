"""The management API, metrics and the console."""
