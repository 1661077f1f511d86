"""The stages of a run, one file each, and the pipeline that decides which of them are due."""
