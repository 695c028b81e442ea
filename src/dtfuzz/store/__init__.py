"""The SQLite store: schema, migrations, the campaign's writer, and queries.

To read, pass the connection from `connection.reading` to `findings`, `progress` or `corpus`.
A store may come from a stranger, so whatever is read is checked on the way out.
"""
