"""The Bash environment. Nothing here may import the platform: its images hold this folder alone."""
