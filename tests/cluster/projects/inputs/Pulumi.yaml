name: inputs
runtime: python
