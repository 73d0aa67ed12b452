from contextlib import suppress
from html.parser import HTMLParser

from httpx import URL, InvalidURL


class Links(HTMLParser):
    """Collects the addresses that a page links to on its own host."""

    def __init__(self, page: URL) -> None:
        super().__init__()
        self.page, self.found = page, set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            self.add(href)

    def add(self, href: str) -> None:
        with suppress(InvalidURL, ValueError):
            link = self.page.join(href.strip()).copy_with(fragment=None)
            if link.scheme in ("http", "https") and link.netloc == self.page.netloc:
                self.found.add(str(link))
