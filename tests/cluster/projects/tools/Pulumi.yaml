name: tools
runtime: python
