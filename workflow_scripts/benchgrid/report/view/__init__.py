"""What a run shows: its figures, standings, changes, doubts and history.

The terminal, Markdown, plots and page lay these out, and work out none of their own.
"""
