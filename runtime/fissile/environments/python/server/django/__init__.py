"""What `runserver` and `migrate` give a Django project on a laptop. It is imported only for such a project."""
