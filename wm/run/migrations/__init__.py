"""Convert what earlier releases stored. No other code knows an old format.

Configs and networks are converted as they are read, and their files stay as they are. The records
of a run are converted when `wm learn` goes on with it.
"""
