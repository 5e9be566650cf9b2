"""`dev --debug`: pdb in the terminal, and debugpy for an editor."""
