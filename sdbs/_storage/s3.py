"""S3, through the client of s3fs. Each response says which version of the file it comes from."""

from collections.abc import Iterator
from typing import Any

from sdbs._storage import requests, retry
from sdbs._storage.body import Body, content_range
from sdbs._storage.store import Facts, Reply, Store, facts_of


def _facts(answer: dict[str, Any], size: int | None) -> Facts:
    info = {"size": size, "ETag": answer.get("ETag", ""), "LastModified": ""}
    if time := answer.get("LastModified"):
        info["LastModified"] = time.replace(microsecond=0)  # only a listing has fractions
    return facts_of(info)


class S3Store(Store):
    def __init__(self, system: Any) -> None:
        config = {"max_pool_connections": requests.MOST_IN_FLIGHT, **system.config_kwargs}
        super().__init__(type(system)(**{**system.storage_options, "config_kwargs": config}))
        self.system.connect()  # now, or else each of the first requests would make a client

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        answer: dict[str, Any] = self.system.call_s3(method, **arguments, **self.system.req_kw)
        return answer

    def _object(self, path: str) -> dict[str, str]:
        bucket, key, version = self.system.split_path(path)
        if not key:
            raise FileNotFoundError(f"{path} is a bucket, not a file")
        return {"Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}

    def look_up(self, path: str) -> Facts:
        answer = self._call("head_object", **self._object(path))
        return _facts(answer, answer["ContentLength"])

    def listing(self, folder: str, prefix: str) -> Iterator[tuple[str, Facts | None]]:
        """A page at a time, so that the caller can stop in a vast folder."""
        if not folder:
            yield from super().listing(folder, prefix)
            return
        bucket, inside, _ = self.system.split_path(folder)
        inside += "/" if inside else ""
        query = {"Bucket": bucket, "Prefix": inside + prefix, "Delimiter": "/"}
        while True:
            page = retry.retrying(
                f"s3://{folder}", lambda: self._call("list_objects_v2", **query), new_address=True
            )
            for entry in page.get("CommonPrefixes", ()):
                if name := entry["Prefix"][len(inside) : -1]:
                    yield name, None
            for entry in page.get("Contents", ()):
                if name := entry["Key"][len(inside) :]:
                    yield name, _facts(entry, entry["Size"])
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def request(self, path: str, start: int, stop: int | None) -> Reply:
        span = f"bytes={start}-{'' if stop is None else stop - 1}"
        try:
            answer = self._call("get_object", Range=span, **self._object(path))
        except OSError as error:
            if retry.status_of(error) != 416:  # the file ends before `start`
                raise
            return Body(self.system.loop, None, lambda: None, self.look_up(path), start, True)
        ranged = "ContentRange" in answer
        first, size = content_range(answer.get("ContentRange"))
        facts = _facts(answer, size if ranged else answer["ContentLength"])
        return Body(self.system.loop, answer["Body"], answer["Body"].close, facts, first, ranged)
