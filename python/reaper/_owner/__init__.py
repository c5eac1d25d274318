"""`Reaper`, and all that the process which owns one does on its behalf. Start with `reaper`."""
