"""The train.py of the README's examples."""

import trainers

if __name__ == "__main__":
    trainers.train()
