"""What is timed. Each program runs in a process of its own, as one side of a comparison."""
