"""Load users' files, in a child process; judge them, or turn them into programs."""
