"""The places outside that hold rules: following them, writing back to them, and feeding Java clients."""
