"""Plain objects under an S3 prefix."""
