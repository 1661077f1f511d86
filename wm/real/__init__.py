"""Real episodes, for both methods: playing, collecting, scoring, and choosing by them."""
