"""What a run computes on: devices, memory, threads and processes."""
