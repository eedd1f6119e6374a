"""Which checks a project has, and which files each depends on. It runs no code of the project."""
