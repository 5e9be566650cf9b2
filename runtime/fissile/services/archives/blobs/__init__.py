"""Blob storage for archives: a folder, or an S3 bucket."""
