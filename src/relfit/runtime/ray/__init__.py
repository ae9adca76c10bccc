"""All that knows of Ray.

A call goes from the user's process (`transport`), through a child process that is Ray's `driver`,
to an `actor`.
"""
