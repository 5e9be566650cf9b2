"""Resources as typed values, with their rules, names and labels. No I/O."""
