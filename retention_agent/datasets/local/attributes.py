"""Reads and sets owner, mode, times and extended attributes, which include POSIX and NFSv4 ACLs."""

import base64
import errno
import os
import stat
import sys
from contextlib import suppress

from retention_agent.errors import FileError

if sys.platform == "linux":
    from os import getxattr, listxattr, removexattr, setxattr
else:
    from xattr import getxattr, listxattr, removexattr, setxattr

XATTR_PREFIX = "xattr:"
MARK = "user.retention_agent"
CONTENT_XATTRS = {MARK, "security.ima", "security.evm"}
"""Not copied to new content: the agent's mark, and hashes that the kernel maintains."""
REFUSED_ERRNOS = (errno.EPERM, errno.EACCES, errno.EOPNOTSUPP, errno.EINVAL, errno.E2BIG, errno.ERANGE)


def read_attributes(file: int) -> dict[str, str]:
    status = os.fstat(file)
    return {
        "uid": str(status.st_uid),
        "gid": str(status.st_gid),
        "mode": f"{stat.S_IMODE(status.st_mode):o}",
        "atime_ns": str(status.st_atime_ns),
        "mtime_ns": str(status.st_mtime_ns),
    } | {XATTR_PREFIX + name: base64.b64encode(value).decode() for name, value in _xattrs(file).items()}


def read_mark(file: int) -> str | None:
    with suppress(OSError):
        return bytes(getxattr(file, MARK)).decode(errors="replace")
    return None


def set_mark(file: int, mark: str) -> None:
    """Mark a file, unless its filesystem has no extended attributes or no room for this one."""
    with suppress(OSError):
        setxattr(file, MARK, mark.encode())


def apply_attributes(file: int, wanted: dict[str, str], mark: str | None = None) -> None:
    """Give a file a mark and what `read_attributes` returned. Attributes left out stay as they are."""
    what = "owner"
    try:
        # The owner goes first, because a change of owner clears set-id bits and capabilities.
        now = read_attributes(file)
        wanted = {name: value for name, value in now.items() if not name.startswith(XATTR_PREFIX)} | wanted
        if (wanted["uid"], wanted["gid"]) != (now["uid"], now["gid"]):
            os.fchown(file, int(wanted["uid"]), int(wanted["gid"]))
        what = "extended attributes"
        _set_xattrs(file, wanted)
        if mark:
            # After the owner's attributes, which have first claim on the room, and may forbid writing.
            with suppress(OSError):
                os.fchmod(file, stat.S_IRUSR | stat.S_IWUSR)
            set_mark(file, mark)
        what = "mode and times"
        os.fchmod(file, int(wanted["mode"], 8))
        os.utime(file, ns=(int(wanted["atime_ns"]), int(wanted["mtime_ns"])))
        # Some filesystems accept these calls and do nothing.
        what = "owner and mode"
        now = read_attributes(file)
        if any(now[name] != wanted[name] for name in ("uid", "gid", "mode")):
            raise PermissionError(errno.EPERM, "the change had no effect")
    except OSError as error:
        if error.errno not in REFUSED_ERRNOS:
            raise
        raise FileError(
            f"its {what} can't be kept ({error.strerror}); "
            "run as the file's owner, or with CAP_CHOWN, CAP_FOWNER and CAP_DAC_OVERRIDE"
        ) from error


def _xattrs(file: int) -> dict[str, bytes]:
    try:
        return {name: getxattr(file, name) for name in listxattr(file) if name not in CONTENT_XATTRS}
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return {}


def _set_xattrs(file: int, attributes: dict[str, str]) -> None:
    wanted = {
        name[len(XATTR_PREFIX) :]: base64.b64decode(attributes[name])
        for name in attributes
        if name.startswith(XATTR_PREFIX)
    }
    present = _xattrs(file)
    # An ACL inherited from the folder would let in people whom the original kept out.
    if "system.posix_acl_access" in present.keys() - wanted.keys():
        removexattr(file, "system.posix_acl_access")
    # ACLs go last, because they can take away the right to write the others.
    for name in sorted(wanted, key=lambda name: name.startswith("system.")):
        if present.get(name) != wanted[name]:
            setxattr(file, name, wanted[name])
