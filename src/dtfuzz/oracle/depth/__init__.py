"""Judge programs that are too deep for one envelope: whole models, and their training steps."""
