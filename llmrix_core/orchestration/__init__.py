"""Chats that take more than one call: Fugu's rounds, and shadow traffic."""
