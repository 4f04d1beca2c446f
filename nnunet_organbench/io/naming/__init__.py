"""What the structures in the listed files are called, and which of them are scored as what."""
