"""Where a file's bytes come from: a disk or S3, compressed or not."""
