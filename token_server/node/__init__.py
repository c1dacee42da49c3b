"""One server process or embedded process: the engine, its stores, and the upkeep that keeps them current."""
