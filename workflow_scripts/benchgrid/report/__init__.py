"""From tables to plots, Markdown and terminal text."""
