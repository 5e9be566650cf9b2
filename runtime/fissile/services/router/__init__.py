"""The router: takes HTTP requests, finds their function, and hands each to one of its workers."""
