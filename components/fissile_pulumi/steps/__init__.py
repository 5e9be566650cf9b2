"""What an install does besides keeping objects: dynamic resources that talk to the API server themselves.

Their providers run in a process of their own, also for a destroy, which does not run the program.
"""
