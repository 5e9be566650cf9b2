"""The server. Its modules import each other relatively, as `serve.py` loads them under another name."""
