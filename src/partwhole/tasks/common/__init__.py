"""What the tasks share: reading and batching images, choosing a split, and the explorer's requests."""
