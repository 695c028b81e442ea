"""Run work where a crash costs one program."""
