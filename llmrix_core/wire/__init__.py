"""The bytes of each protocol. Nothing here does I/O."""
