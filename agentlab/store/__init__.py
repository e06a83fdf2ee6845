"""Files: saved runs, the cache file, and their formats."""
