"""Show what a run learned: the diagnosis, the report page and the playable dream."""
