"""How `tpi-node` shows that it is still at work on a request: a line on standard error, every second.

The line is MARK, followed by what holds the request up, if anything does. Only a request that has the key `pulse`
gets these, since an earlier client would take them for an error's text.
"""

KEY = "pulse"
MARK = "tpi-node pulse:"
EVERY = 1  # Seconds.
