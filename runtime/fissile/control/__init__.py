"""Controller machinery: informers, the work queue, leader election and status updates."""
