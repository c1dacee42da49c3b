"""Deciding: checks, leases, batches, shares and breakers. No I/O; time is passed in."""
