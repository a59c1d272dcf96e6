"""Graphs for the estimators: users' fields and energies, and responses to inputs."""
