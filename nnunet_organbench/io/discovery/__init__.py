"""From what a user gives to an explicit list of cases. Only here is anything guessed from paths."""
