"""The same as `wm train-vae`."""

from wm.cli import main

if __name__ == "__main__":
    main("train-vae")
