"""An S3 bucket for archives, on AWS or at any S3 endpoint."""

from fissile_pulumi.bucket.component import Bucket, BucketArgs

__all__ = ["Bucket", "BucketArgs"]
