"""`make soak`: several processes on one Redis keep calling while everything around them fails."""
