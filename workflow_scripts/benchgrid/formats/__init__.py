"""Other tools' results, in and out, and the schemas of our own files."""
