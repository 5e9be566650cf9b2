"""The web console: a small server over `client/`, and the page that is built from the repository's `console/`."""
