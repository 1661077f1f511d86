"""Shelf, a small home-library program to try GUI testing on. It has two planted bugs."""

from wm_sample_app.window import MainWindow


def create_window() -> MainWindow:
    return MainWindow()
