"""Load balancing: picks a worker for each call, or queues it and reports demand."""
