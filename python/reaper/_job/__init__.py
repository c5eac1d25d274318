"""A job, and the ladder that stops it. Start with `job`, then `ladder`."""
