"""Models on disk: the run folder and the Hub."""
