"""The built-in patterns, one file each."""
