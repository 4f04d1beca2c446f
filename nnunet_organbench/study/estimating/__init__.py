"""What a study will cost in memory, hours and disk, before it runs."""
