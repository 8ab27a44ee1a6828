"""What belongs to the process: settings, threads, optional packages and public names."""
