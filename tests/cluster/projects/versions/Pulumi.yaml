name: versions
runtime: python
