"""Verdicts, findings, and the messages between coordinator and workers."""
