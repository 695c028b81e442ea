"""Turn a hit into a finding."""
