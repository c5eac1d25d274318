"""What the commands `run` and `stop` do. A run is a command whose pid is kept in state files."""
