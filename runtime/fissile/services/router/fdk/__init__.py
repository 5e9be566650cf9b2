"""Calls to functions that speak Fn's container contract, whichever way they arrive.

Each is read whole and turned into `POST /call` before it waits for a worker, so agents and runners relay it like
any other call.
"""
