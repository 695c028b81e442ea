"""Replay findings on other installs."""
