"""The agent, which loads a worker's code and admits its calls. Every pod pays for what this package imports."""
