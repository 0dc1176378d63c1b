"""The command line: arguments, presets and messages."""
