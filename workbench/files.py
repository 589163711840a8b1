"""Reading and writing users' files."""

import codecs
import gzip
import io
import lzma
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.ir import WorkbenchError, to_bytes
from workbench.ir.limits import MAX_TEXT_BYTES

PathLike = str | os.PathLike[str]

_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], io.BufferedIOBase]] = {".gz": gzip.open, ".xz": lzma.open}
_CHUNK_BYTES = 2**20
_WIDE_ENCODINGS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def expanded(path: PathLike) -> Path:
    """Return `path` with a leading `~` or `~user` replaced. A name that is no user's, such as `~a.mlir`, stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for such a name)


def without_compression(path: Path) -> Path:
    """Return `path` without a `.gz` or `.xz`, in either case, at its end."""
    return path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path


def read_bytes(path: PathLike) -> bytes:
    """Return the content of a file or a pipe, decompressed if its name ends in `.gz` or `.xz`."""
    source = expanded(path)
    with _reporting(f"cannot read {path}"), source.open("rb") as file:
        _require_within_limit(os.fstat(file.fileno()).st_size, path)
        data = b"".join(_chunks(file, path))
    if (decompressor := _DECOMPRESSORS.get(source.suffix.lower())) is None:
        return data
    with _reporting(f"cannot decompress {path}"), decompressor(io.BytesIO(data)) as stream:
        for _ in _chunks(stream, path):
            pass  # Measured first, so that what is over the limit never takes that much memory.
        stream.seek(0)
        return stream.read()


def decode(data: bytes, name: PathLike = "the text") -> str:
    """Return UTF-8 `data` as text whose lines end in `\\n`. Bytes that are not UTF-8 survive, as surrogates."""
    for encoding, marks in _WIDE_ENCODINGS.items():
        if data.startswith(marks):
            raise WorkbenchError(f"{name} is encoded as {encoding}; save it as UTF-8")
    if len(head := data[:64]) >= 4 and any(not any(head[n::2]) and all(head[1 - n :: 2]) for n in (0, 1)):
        raise WorkbenchError(f"{name} looks like UTF-16, since every other byte is zero; save it as UTF-8")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()


def write_whole(path: PathLike, content: str | bytes) -> None:
    """Write the file at `path` in one step, so that a failure leaves what was there.

    A file that is replaced keeps its mode, and a read-only one is refused. A symbolic link is followed.
    """
    data, target = to_bytes(content) if isinstance(content, str) else content, expanded(path)
    with _reporting(f"cannot write {path}"):
        try:
            target.stat()  # Unlike `exists`, this reports a loop of links.
        except FileNotFoundError:
            _write_through_draft(target.resolve(), data, exists=False)
            return
        if not target.is_file():  # A device or a pipe cannot be replaced.
            target.write_bytes(data)
        else:
            os.close(os.open(target, os.O_WRONLY))  # A rename would ignore that the file is read-only.
            _write_through_draft(target.resolve(), data, exists=True)


def require_not_an_input(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if `output` is one of the files `inputs`, under any name or through any link."""
    for source in inputs:
        try:
            is_same = expanded(output).is_file() and expanded(output).samefile(expanded(source))
        except (OSError, ValueError):
            continue  # Reading or writing the path reports what is wrong with it.
        if is_same:
            raise WorkbenchError(f"cannot write {output}: that would replace the input {source}; choose another name")


def _write_through_draft(target: Path, data: bytes, *, exists: bool) -> None:
    draft = target.with_name(f".workbench-{secrets.token_hex(8)}")
    try:
        draft.touch(0o600 if exists else 0o666, exist_ok=False)  # A private file's draft is private too.
        draft.write_bytes(data)
        if exists:
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _chunks(stream: io.BufferedIOBase, path: PathLike) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        _require_within_limit(size, path)
        yield chunk


def _require_within_limit(size: int, path: PathLike) -> None:
    if size > MAX_TEXT_BYTES:
        raise WorkbenchError(f"{path} is over the limit of {MAX_TEXT_BYTES} bytes")


@contextmanager
def _reporting(what_failed: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, lzma.LZMAError, zlib.error) as problem:
        raise WorkbenchError(f"{what_failed}: {getattr(problem, 'strerror', None) or problem}") from None
