"""Plain values that cross the public API."""
