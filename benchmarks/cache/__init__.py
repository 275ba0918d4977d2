"""How much prefill each client costs its servers. `make bench-cache` runs it."""
