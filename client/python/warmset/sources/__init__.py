"""Getting data into the server: `load` for files and URLs, `put` for what Python holds.

The server reads most formats itself. The rest go this way, a chunk at a time:

    file or function ─▶ values, arrow ─▶ grouping, features ─▶ pipe ─▶ feed ─▶ server

Nothing on that way is imported unless a load is cold.
"""

from .api import load, put

__all__ = ["load", "put"]
