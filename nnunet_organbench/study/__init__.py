"""A whole study: the models × folds matrix, its execution, and the demo."""
