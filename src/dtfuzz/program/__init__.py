"""The graph as immutable data; to and from JSON; to plain Python source."""
