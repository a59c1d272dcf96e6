"""Tries each variable's generator against its density, for `check_model`."""
