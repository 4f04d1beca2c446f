"""From label maps on disk or in memory to one row per model, case and organ."""
