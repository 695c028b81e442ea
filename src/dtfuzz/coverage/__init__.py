"""Say what a program reached."""
