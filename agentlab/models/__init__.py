"""Model back ends, and the cache, retries and limits that every request passes."""
