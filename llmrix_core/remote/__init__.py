"""What a router asks a gateway besides calls. The calls go through the engine, like any other."""
