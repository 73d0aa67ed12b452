"""Django finds each command here by its name."""
