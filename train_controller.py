"""The same as `wm train-controller`."""

from wm.cli import main

if __name__ == "__main__":
    main("train-controller")
