"""Shrink a failing program. `reducer` explains how; the other modules supply its passes."""
