"""The floor under every command: a Python program that only reads its arguments."""

import argparse
import os

argparse.ArgumentParser().parse_args()
print("nothing", flush=True)
os._exit(0)
