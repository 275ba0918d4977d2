"""The I/O behind the `semantic` and `bandit` strategies. Other routers load only `calls`."""
