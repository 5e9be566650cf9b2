"""General helpers: tasks, retries, errors, files, units, redaction and logging. Imports nothing else of ours."""
