"""The functions that give numbers with errors."""
