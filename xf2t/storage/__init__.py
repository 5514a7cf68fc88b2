"""Local and S3 files behind one interface, `StoragePath`."""

from os import PathLike

from xf2t.errors import UserError
from xf2t.storage.base import StoragePath
from xf2t.storage.local import LocalPath
from xf2t.storage.s3 import S3Path


def resolve_path(name: str | PathLike[str]) -> StoragePath:
    """Return the `StoragePath` of `name`, an `s3://` URI or a local path, which is made absolute."""
    scheme, separator, bucket_and_key = str(name).partition("://")
    if scheme.lower().startswith("s3:/"):  # A typo, or a URI that pathlib has normalized.
        raise UserError("An S3 URI starts with s3:// and two slashes. In Python, pass it as a string.")
    if not separator or "/" in scheme:
        return LocalPath.from_name(name)
    if scheme.lower() != "s3":
        raise UserError(f"{scheme}:// is not supported. Give a path or an s3:// URI.")
    if {".", ".."} & set(bucket_and_key.split("/")):
        raise UserError("S3 treats `.` and `..` as literal names. Write the s3:// URI without them.")
    return S3Path.from_bucket_and_key(bucket_and_key)
