"""usage: owner.py COMMAND...    Spawns a command under a Reaper, and waits to be killed."""

import signal
import sys

import reaper

reaper.Reaper().spawn(sys.argv[1:]).wait()
signal.pause()
