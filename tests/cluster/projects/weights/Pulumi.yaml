name: weights
runtime: python
