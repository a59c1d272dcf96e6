"""Statistics on arrays of draws and scores. Nothing here knows of PyMC or xarray."""
