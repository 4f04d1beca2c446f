"""Label maps with their geometry, and the names of their labels."""
