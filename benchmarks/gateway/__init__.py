"""The gateway beside LiteLLM's proxy."""
