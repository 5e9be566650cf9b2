"""Keeps one call from damaging the next: forks, standard streams, descriptors and event loops."""
