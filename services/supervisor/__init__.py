"""Starts the services, watches them and takes them down."""
