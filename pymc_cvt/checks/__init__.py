"""The functions that give verdicts."""
