"""The storage service: archives of code, in a folder or a bucket."""
