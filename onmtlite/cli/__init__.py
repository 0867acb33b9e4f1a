"""The commands: parse, wire, call."""
