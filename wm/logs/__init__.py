"""Episodes from logs: tables, arrays in the D4RL layout, and Minari datasets."""
