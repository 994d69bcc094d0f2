import os

import pytest

from fleetfit.io.writing import open_atomically, write_atomically


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "new folder" / ("n" * 250)
    write_atomically(path, b"old")
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with open_atomically(tmp_path / "out") as file:
        file.write(b"last")
        write_atomically(tmp_path / "out", b"the first")
    assert (tmp_path / "out").read_bytes() == b"last"


@pytest.mark.skipif(os.name == "nt", reason="needs links and permission bits")
def test_a_link_and_private_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert real.stat().st_mode & 0o777 == 0o600
