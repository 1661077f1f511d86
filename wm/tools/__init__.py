"""What is done with runs: check, sweep, compare, report, play, load."""
