"""The calls that users make on a router, one family a file."""
