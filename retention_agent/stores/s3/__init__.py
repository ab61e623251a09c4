"""A prefix in an S3 bucket."""
