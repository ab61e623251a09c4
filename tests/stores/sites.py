"""A folder or a prefix as its owner sees it, so that one test can run against every store and dataset."""

import os
import time

from retention_agent.datasets.opening import open_source
from retention_agent.policy.model import Place
from retention_agent.stores.opening import open_store

RUN = "20270102T030000-4f2a"


class Site:
    def __init__(self, scratch):
        self.scratch = scratch

    def store(self):
        return open_store(self.place())

    def dataset(self):
        return open_source(self.place())

    def stage(self, dataset, key, content, like=None, run=RUN, **options):
        path = dataset.staging_path(key, run, self.scratch)
        path.write_bytes(content)
        return dataset.stage(key, path, run, dataset.stat(key) if like is None else like, **options)


class Folder(Site):
    name = "local"

    def __init__(self, tmp_path):
        super().__init__(tmp_path / "scratch")
        self.root = tmp_path / "data"
        self.root.mkdir()

    def place(self, below=""):
        return Place(path=str(self.root / below))

    def put(self, key, content, age=60):
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (time.time() - age,) * 2)
        return path

    def delete(self, key):
        (self.root / key).unlink()

    def contents(self):
        """Everything, so that a leftover shows: a temporary folder appears with None."""
        paths = [path for path in self.root.rglob("*") if path.is_file() or ".retention" in path.name]
        return {
            str(path.relative_to(self.root)): path.read_bytes() if path.is_file() else None for path in paths
        }


class Prefix(Site):
    def __init__(self, tmp_path, server, **options):
        super().__init__(tmp_path / "scratch")
        self.name, self.client, self.endpoint = server.name, server.client, server.endpoint
        self.bucket = server.bucket(**options)

    def place(self, below=""):
        return Place(path=f"s3://{self.bucket}/lake/data/{below}".rstrip("/"), endpoint_url=self.endpoint)

    def at(self, key):
        return {"Bucket": self.bucket, "Key": f"lake/data/{key}"}

    def put(self, key, content, **arguments):
        return self.client.put_object(**self.at(key), Body=content, **arguments)

    def delete(self, key):
        self.client.delete_object(**self.at(key))

    def contents(self):
        listed = self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        keys = [found["Key"].removeprefix("lake/data/") for found in listed if not found["Key"].endswith("/")]
        return {key: self.client.get_object(**self.at(key))["Body"].read() for key in keys}

    def versions(self):
        page = self.client.list_object_versions(Bucket=self.bucket)
        listed = [*page.get("Versions", []), *page.get("DeleteMarkers", [])]
        return sorted(found["Key"].removeprefix("lake/data/") for found in listed if found["Key"][-1] != "/")

    def uploads(self, key="a"):
        """Asked for a whole bucket, MinIO lists those of other buckets too."""
        listed = self.client.list_multipart_uploads(Bucket=self.bucket, Prefix=self.at(key)["Key"])
        return [found["UploadId"] for found in listed.get("Uploads", [])]
