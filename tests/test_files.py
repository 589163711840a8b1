import gzip
import os
import stat
import tracemalloc

import pytest

from workbench import WorkbenchError, files


@pytest.mark.parametrize("mode", [0o600, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path, mode):
    (tmp_path / "a").write_text("old")
    (tmp_path / "a").chmod(mode)
    (tmp_path / "link").symlink_to("a")
    files.write_whole(tmp_path / "link", "new")
    assert (tmp_path / "a").read_text() == "new" and stat.S_IMODE((tmp_path / "a").stat().st_mode) == mode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "link"]


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(WorkbenchError, match=r"cannot write .*symbolic links"):
        files.write_whole(tmp_path / "loop", "")
    with pytest.raises(WorkbenchError, match=r"cannot read .*symbolic links"):
        files.read_bytes(tmp_path / "loop")


def test_a_tilde_is_a_home_or_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    files.write_whole("~/~name.mlir", "text")
    assert files.read_bytes("~name.mlir") == b"text"


def test_an_input_is_known_under_any_name(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "other").touch()
    (tmp_path / "soft").symlink_to("a")
    os.link(tmp_path / "a", tmp_path / "hard")
    for name in ("a", "soft", "hard"):
        with pytest.raises(WorkbenchError, match="would replace the input"):
            files.require_not_an_input(tmp_path / name, [tmp_path / "missing", tmp_path / "a"])
    files.require_not_an_input(tmp_path / "other", [tmp_path / "a"])


def test_what_expands_past_the_limit_is_refused_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 2**25)
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2**20)) * 40)
    tracemalloc.start()
    try:
        with pytest.raises(WorkbenchError, match="over the limit"):
            files.read_bytes(tmp_path / "a.gz")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named(encoding):
    with pytest.raises(WorkbenchError, match=f"a.mlir .*{encoding[:6].upper()}.*save it as UTF-8"):
        files.decode("module {}".encode(encoding), "a.mlir")
