"""Vendors as data, and the targets that a configuration makes of them."""
