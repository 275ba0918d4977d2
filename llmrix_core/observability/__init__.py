"""Metrics, traces and health. Nothing here imports a telemetry library until it is in use."""
