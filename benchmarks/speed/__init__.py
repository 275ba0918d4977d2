"""What a call costs its caller, beside the peers. docs/performance.md has the method."""
