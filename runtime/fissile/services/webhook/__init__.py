"""The admission webhook. It is a courtesy: controllers apply the same rules before they act."""
