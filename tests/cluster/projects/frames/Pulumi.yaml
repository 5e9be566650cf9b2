name: frames
runtime: python
