"""The tests of a module share a browser and a site, and keep apart by tenant or queue."""

from contextlib import ExitStack, closing

import pytest

from tests.dashboard.site import Site
from tests.dashboard.tab import Tab
from tests.support.browser import chromium


@pytest.fixture(scope="module")  # Not the session's: other tests need a thread with no running event loop.
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def bare_site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        site.serve()
        yield site


@pytest.fixture(scope="module")
def site(bare_site):
    bare_site.work()
    return bare_site


@pytest.fixture
def open_tab(browser):
    with ExitStack() as tabs:

        def open_tab(url, key=None, **options):
            tab = tabs.enter_context(closing(Tab(browser, url, **options)))
            if key:
                tab.page.goto(f"{url}#key={key}")
            return tab

        yield open_tab


@pytest.fixture
def tab(open_tab, site):
    """An admin's."""
    return open_tab(site.url, site.key)


@pytest.fixture
def own(request):
    """A name that no other test uses."""
    return request.node.name.removeprefix("test_")[:40]
