"""The steps of an install: dynamic resources that check or change the cluster through the API server themselves.

Their providers run in a process of their own, also for a destroy, which does not run the program.
"""
