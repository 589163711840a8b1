"""Reading and writing users' files."""

import os
import secrets
from pathlib import Path

from workbench.ir import WorkbenchError, to_bytes
from workbench.ir.limits import MAX_TEXT_BYTES


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            raise WorkbenchError(f"{path} is over the limit of {MAX_TEXT_BYTES} bytes")
        return Path(path).read_bytes()
    except OSError as problem:
        raise WorkbenchError(f"cannot read {path}: {problem.strerror}") from None


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape")


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at `path` in one step, so that a failure leaves what was there."""
    data, target = to_bytes(content) if isinstance(content, str) else content, Path(path)
    try:
        if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
            target.write_bytes(data)
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as problem:
        raise WorkbenchError(f"cannot write {path}: {problem.strerror}") from None
