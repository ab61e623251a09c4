"""Translates failed requests into the agent's errors. The server's and botocore's text can quote secrets."""

from __future__ import annotations

import re
from dataclasses import dataclass

from botocore import exceptions

from retention_agent.errors import FileError, RetentionError
from retention_agent.stores.base import ChangedError, ColdError, MissingError, StoreError
from retention_agent.stores.layout import CHANGED_BY_OWNER

MISSING = ("NoSuchKey", "404", "NoSuchVersion")
UNSUPPORTED = ("NotImplemented", "501", "MethodNotAllowed", "405")
DENIED = ("AccessDenied", "403")
CONFLICT = ("PreconditionFailed", "412", "ConditionalRequestConflict", "409")
OBJECT_ERRORS = (
    *("400", "InvalidArgument", "InvalidRequest", "InvalidTag", "KeyTooLongError", "MetadataTooLarge"),
    *("AccessControlListNotSupported", "NoSuchUpload", "ParamValidationError", "ObjectLocked"),
)
CREDENTIALS = "check the credentials, which come from the environment or from `profile`"
ADVICE = {
    "NoSuchBucket": "create the bucket or correct the path",
    "AccessDenied": "grant the agent's credentials this operation",
    "InvalidAccessKeyId": CREDENTIALS,
    "SignatureDoesNotMatch": CREDENTIALS,
    "ExpiredToken": CREDENTIALS,
    "NoCredentialsError": CREDENTIALS,
    "PartialCredentialsError": CREDENTIALS,
    "ProfileNotFound": "correct `profile`, or add it to the AWS configuration",
    "InvalidStorageClass": "this server lacks that `storage_class`; choose another or leave it out",
    "ParamValidationError": "correct the bucket's name",
    "RequestTimeTooSkewed": "set this machine's clock",
}


@dataclass(frozen=True)
class RequestFailure:
    operation: str
    code: str
    definite: bool
    """The server refused the only attempt. Otherwise a write may have happened, or may yet."""

    @classmethod
    def of(cls, operation: str, error: Exception) -> RequestFailure:
        if not isinstance(error, exceptions.ClientError):
            unsent = (exceptions.ParamValidationError, exceptions.NoCredentialsError)
            return cls(operation, type(error).__name__, isinstance(error, unsent))
        reply = error.response.get("ResponseMetadata", {})
        status = reply.get("HTTPStatusCode", 500)
        code = re.sub(r"[^\w.]", "", str(error.response.get("Error", {}).get("Code") or status))[:60]
        return cls(operation, code, (300 <= status < 500 or status == 501) and not reply.get("RetryAttempts"))

    def error(self, url: str, *, for_key: bool) -> RetentionError:
        if for_key:
            if self.code in MISSING:
                return MissingError("no such object")
            if self.code in CONFLICT:
                return ChangedError(CHANGED_BY_OWNER)
            if self.code == "InvalidObjectState":
                return ColdError("in cold storage; it must thaw before it can be read")
            if self.code in DENIED:
                return FileError(f"S3 denied {self.operation}; grant it to the agent's credentials")
            if self.code in OBJECT_ERRORS or self.code.startswith("KMS."):
                return FileError(f"S3 refused {self.operation} for this object ({self.code})")
        advice = ADVICE.get(self.code, "check the server, `endpoint_url` and `region`, then run again")
        return StoreError(f"{url}: {self.operation} failed ({self.code}); {advice}")
