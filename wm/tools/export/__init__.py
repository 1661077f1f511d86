"""Files in which an agent runs without `wm`."""
