"""Which targets can serve a call, and in what order. Nothing here does I/O."""
