"""Works out how to run a project by reading its files. Nothing here runs the user's code."""
