"""Real servers and clients for tests and benchmarks, all on loopback."""
