"""Judge a user's files.

It is not called `check`, since that would hide the public function `dtfuzz.check`.
"""
