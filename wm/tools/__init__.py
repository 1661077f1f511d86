"""What is done with runs: learn, check, sweep, compare, report, play, load."""
