"""What every controller is made of: informers, a work queue, a leader lease and task supervision."""
