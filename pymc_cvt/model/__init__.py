"""The one place that touches PyMC and PyTensor."""
