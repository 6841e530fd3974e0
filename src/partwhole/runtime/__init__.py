"""Where work runs: devices, processes, random numbers, signals and the progress display."""
