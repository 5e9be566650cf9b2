"""The admission webhook. It only gives early errors: controllers apply the same rules before they act."""
