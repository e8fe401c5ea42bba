"""Watches a job's page, and prints how many milliseconds each stamped event took to appear in it."""

import json
import shutil
import sys

# It is in another environment than mypy.
from playwright.sync_api import sync_playwright  # type: ignore[import-not-found]

WATCH = """table => new Promise(resolve => {
  const delays = [];
  new MutationObserver(() => {
    const sent = table.textContent.match(/sent at (\\d+)/);
    if (sent) requestAnimationFrame(() => delays.push(Date.now() - sent[1]) === COUNT && resolve(delays));
  }).observe(table, {childList: true});
  console.log("watching");
})"""


def main(url: str, token: str, count: str) -> None:
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {token}"})
        page.on("console", lambda line: print(line.text, file=sys.stderr, flush=True))
        page.goto(url)
        print(json.dumps(page.locator("#timeline").evaluate(WATCH.replace("COUNT", count))))


if __name__ == "__main__":
    main(*sys.argv[1:])
