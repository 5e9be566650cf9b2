"""The Python builder. It runs on every Python that has an image, and clients read projects with it too."""
