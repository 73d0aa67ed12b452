"""Read a gzipped web archive, parse its pages in processes, drop the thin ones, and write the rest to SQLite.

    pip install warcio
    python examples/warc_to_sqlite.py [ARCHIVE.warc.gz]

Given no archive, it makes one. The table is `pages`, in ./pages.db.
"""

import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from warcio import ArchiveIterator, StatusAndHeaders, WARCWriter

from treadle import Pipeline, PipelineError

FEWEST_WORDS = 50


class Response(NamedTuple):
    url: str
    content_type: str
    body: bytes


class Page(NamedTuple):
    url: str
    title: str
    words: int


class Reader(HTMLParser):
    title, words, inside = "", 0, ""

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.inside = tag

    def handle_endtag(self, tag: str) -> None:
        self.inside = ""

    def handle_data(self, data: str) -> None:
        if self.inside == "title":
            self.title = self.title or data.strip()
        elif self.inside not in ("script", "style"):
            self.words += len(data.split())


def responses(archive: Path) -> Iterator[Response]:
    with archive.open("rb") as file:
        for record in ArchiveIterator(file):
            if record.rec_type == "response" and record.http_headers:
                url, content_type = record.rec_headers["WARC-Target-URI"], record.http_headers["Content-Type"]
                yield Response(url, content_type or "", record.content_stream().read())


def parse(response: Response) -> Page | None:
    if "html" not in response.content_type.lower():
        return None
    reader = Reader()
    reader.feed(response.body.decode(errors="replace"))
    reader.close()
    return Page(response.url, reader.title, reader.words)


@contextmanager
def table(path: str) -> Iterator[Callable[[list[Page]], object]]:
    """One transaction, which is rolled back if the run fails or is interrupted."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS pages (url TEXT PRIMARY KEY, title TEXT, words INTEGER)")
        yield lambda pages: database.executemany("INSERT OR REPLACE INTO pages VALUES (?, ?, ?)", pages)


def make_archive(path: Path) -> Path:
    """A thousand responses. Of every ten, one is an image and one is a page with next to no text."""
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=True)
        for number in range(1000):
            text = "<p>Five words to a paragraph.</p>" * (1 if number % 10 == 1 else 20 + number % 100)
            body = f"<html><title>Page {number}</title><body>{text}</body></html>".encode()
            content_type = "image/png" if number % 10 == 0 else "text/html"
            headers = StatusAndHeaders("200 OK", [("Content-Type", content_type)], protocol="HTTP/1.1")
            url = f"https://example.com/{number}"
            writer.write_record(writer.create_warc_record(url, "response", BytesIO(body), http_headers=headers))
    return path


def main(archive: Path) -> None:
    report = (
        Pipeline(responses(archive))
        .map(parse, processes=True)
        .filter(lambda page: page.words >= FEWEST_WORDS, name="long enough")
        .batch(500)
        .sink(table("pages.db"))
        .run(on_error="skip")
    )
    print(report)
    print(f"Wrote {report.stages['long enough'].passed:,} pages to pages.db")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            main(Path(sys.argv[1]) if sys.argv[1:] else make_archive(Path(scratch, "sample.warc.gz")))
        except PipelineError as error:
            sys.exit(str(error))
