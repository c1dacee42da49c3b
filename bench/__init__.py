"""Benchmarks, each beside its fastest peer in the same run. `python -m bench --help` lists them."""
