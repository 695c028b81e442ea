"""The dashboard, the JSON API and the metrics: a read-only front over a store."""
