"""The commands: one module each, which imports its work only when it runs."""
