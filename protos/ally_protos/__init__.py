"""Every contract between the parts of Ally. The build generates the Python modules."""
