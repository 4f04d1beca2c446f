"""What is on disk: images, label maps, their names, tables and folders."""
