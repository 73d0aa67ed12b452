import pytest

from treadle._model.urls import check_url
from treadle._model.urls.sqlite import SqliteUrl
from treadle.errors import InvalidOption


@pytest.mark.parametrize(
    ("url", "name", "timeout"),
    [
        ("sqlite:///jobs.db", "jobs.db", 10),
        ("sqlite:///{folder}/jobs.db", "jobs.db", 10),
        (" SQLite+aiosqlite:///./data/../jobs.db\n", "jobs.db", 10),
        ("sqlite:///~/jobs.db", "home/jobs.db", 10),
        ("sqlite:///link/jobs.db", "target/jobs.db", 10),
        ("sqlite:///my jobs é#1.db", "my jobs é#1.db", 10),
        ("sqlite:///100%25%3F.db", "100%?.db", 10),
        ("sqlite:///jobs.db?timeout=500ms", "jobs.db", 0.5),
        ("sqlite:///jobs.db?timeout=0", "jobs.db", 0),
    ],
)
def test_a_url_means_the_same_file_from_any_folder(tmp_path, monkeypatch, url, name, timeout):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "link").symlink_to("target")
    checked = check_url("url", url.format(folder=tmp_path), tmp_path)
    assert SqliteUrl.parse("url", checked.removeprefix("sqlite://")) == SqliteUrl(tmp_path / name, timeout)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("jobs.db", "write sqlite:///"),
        ("sqlite://", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
        ("sqlite://jobs.db", "three slashes"),
        ("sqlite:///a%00.db", "NUL"),
        ("sqlite:///jobs.db?timout=1", "Did you mean 'timeout'"),
        ("sqlite:///jobs.db?timeout=soon", "timeout must be seconds"),
        ("sqlite:///jobs.db?timeout=30d", "at most a day"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_the_remedy(url, message):
    with pytest.raises(InvalidOption, match=message):
        check_url("url", url)
