"""Folders for compile caches."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dtfuzz.sandbox.scratch import Folder


def test_abandoned_folders_are_swept_however_new_and_those_in_use_are_not(tmp_path):
    (tmp_path / "dtfuzz-sandbox-empty").mkdir()
    (tmp_path / "dtfuzz-sandbox-used" / "cache").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(Folder, [str(tmp_path)] * 64))
    assert set(filter(Path.is_dir, tmp_path.iterdir())) == {
        tmp_path / "other",
        *(Path(f.path) for f in folders),
    }
    for folder in folders:
        folder.remove()
    assert list(tmp_path.iterdir()) == [tmp_path / "other"]
