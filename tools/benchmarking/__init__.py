"""The parts of tools/benchmark.py and tools/race.py."""
