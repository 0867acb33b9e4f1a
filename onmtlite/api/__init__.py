"""What programs call, and what the commands call too. `onmtlite` exports the public names."""
