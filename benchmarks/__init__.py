"""`make bench`: cold starts, and the warm path beside nginx. docs/performance.md gives the method."""
