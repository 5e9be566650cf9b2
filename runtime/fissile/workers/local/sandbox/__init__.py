"""The bubblewrap sandbox of local workers."""
