"""`blocks` programs: what models are made of, with every argument drawn."""
