import json
import sys
from collections.abc import Iterable
from pathlib import Path
from uuid import NAMESPACE_URL, uuid4, uuid5

import httpx

from pages import Links
from treadle import App, GiveUp, JobInfo, Limit, RetryLater, current_job

app = App()
web = httpx.AsyncClient()
app.on_shutdown(web.aclose)


@app.task(limit=Limit(concurrency=2, rate="10/s", by="host"), retry_on=(httpx.HTTPError, TimeoutError), timeout=30)
async def fetch(host: str, url: str) -> list[str]:
    """The page's links. A redirect counts as one."""
    response = await web.get(url)
    if response.status_code == 429 and current_job().attempt < 10:
        wait = response.headers.get("Retry-After", "")
        raise RetryLater(min(int(wait), 3600) if wait.isdecimal() else 60, hold=True)
    if response.is_client_error:
        raise GiveUp(f"status {response.status_code}")
    if response.is_server_error:
        response.raise_for_status()
    links = Links(response.url)
    if response.has_redirect_location:
        links.add(response.headers["Location"])
    elif "html" in response.headers.get("Content-Type", ""):
        links.feed(response.text)
    return sorted(links.found)


@app.task
def gather(crawl: str, depth: int, report: Path) -> None:
    """After every page so far: go one link deeper, or write the report."""
    pages = {job.args["url"]: job for job in current_job().upstream}
    new = {link for job in pages.values() for link in job.result or []} - pages.keys()
    if new and depth > 0:
        visit(crawl, new, depth - 1, report, earlier=pages.values())
    else:
        found = {url: job.result if job.state == "completed" else job.error for url, job in pages.items()}
        report.write_text(json.dumps(found, indent=2, sort_keys=True))


def visit(crawl: str, urls: Iterable[str], depth: int, report: Path, earlier: Iterable[JobInfo] = ()) -> None:
    def once(step: str | int) -> dict:
        # If gather runs twice, it finds the jobs that it made the first time. A URL may be too long for a key.
        return {"group": crawl, "idempotency_key": str(uuid5(NAMESPACE_URL, f"{crawl} {step}"))}

    pages = app.enqueue_many(fetch.using(**once(url)).prepare(httpx.URL(url).host, url) for url in urls)
    gather.using(after=[*earlier, *pages], allow_failed=True, **once(depth)).enqueue(crawl, depth, report)


if __name__ == "__main__":
    urls = sys.argv[1:]
    if not urls or not all(url.lower().startswith(("http://", "https://")) for url in urls):
        sys.exit("Usage: python crawler.py URL... Each starts with http:// or https://.")
    crawl, report = f"crawl-{uuid4()}", Path("report.json").absolute()
    visit(crawl, urls, depth=3, report=report)
    for job in app.group(crawl).as_completed():
        info = job.info()
        print(info.state, info.args.get("url", info.task), info.error or "")
