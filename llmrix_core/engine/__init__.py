"""One call's life, written once for sync and async, whole and streamed."""
