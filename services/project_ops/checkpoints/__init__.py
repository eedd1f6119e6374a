"""Keeps what each turn did to the files, and takes it back."""
