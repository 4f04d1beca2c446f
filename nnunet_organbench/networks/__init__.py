"""Plain torch modules, and the one table of architectures."""
