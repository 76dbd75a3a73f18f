"""A real board, and a real browser to read it."""

import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from playwright.sync_api import expect, sync_playwright

from support.processes import free_port, require_program, running, wait_for

PATIENCE_MILLISECONDS = 60_000
MOVE = """(address) => {
    history.pushState({}, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
}"""
# Animations and charts cost the browser much time, and most tests look at neither.
LIGHT_STYLES = """addEventListener("DOMContentLoaded", () => {
    document.head.appendChild(document.createElement("style")).textContent = `
        *, ::before, ::after { animation: none !important; transition: none !important; }
        .without-charts [data-testid=stVegaLiteChart] { display: none !important; }`;
})"""
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
# The parts that leave the screen, or whose text is wider than they are.
OVERFLOWING = """() => [...document.querySelectorAll(
        ".tt :is(.figure, .finding, .sheet, .button, .notice, td, dd, pre), [data-tag]"
    )].filter((part) => part.checkVisibility() && (
        part.getBoundingClientRect().right > innerWidth
        || (part.clientWidth && part.scrollWidth > part.clientWidth + 1)
    )).map((part) => part.outerHTML.slice(0, 80))"""


@contextmanager
def board_of(store, port=None, **options):
    """Yield the address and process of `tooltrace board`, once it answers."""
    port = port or free_port()
    command = (sys.executable, "-m", "tooltrace", "board", "--port", port)
    env = {"TOOLTRACE_STORE": str(store), **options.pop("env", {})}
    options = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL} | options
    with running(*command, env=env, **options) as process:
        url = f"http://127.0.0.1:{port}"
        wait_for(lambda: urllib.request.urlopen(f"{url}/_stcore/health").read())
        yield url, process


@contextmanager
def chromium():
    # The full browser works too, but spends more on each window's toolbar than on the board.
    program = shutil.which("chromium-headless-shell") or require_program("chromium")
    # With no name resolving, even a fault in the board could not reach beyond this machine.
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    # With no graphics card, Chromium would emulate one.
    plain_drawing = ["--disable-gpu", "--disable-software-rasterizer"]
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline + plain_drawing)
        yield browser
        browser.close()


def new_tab(browser, **options):
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
    prepare(page.context)
    return page


def prepare(context):
    """Give a browser context's tabs a long timeout and no animations, and return it."""
    context.set_default_timeout(PATIENCE_MILLISECONDS)
    context.add_init_script(LIGHT_STYLES)
    return context


def show_charts(page, shown):
    """Choose whether the tab's next pages draw their charts, which holds until it reloads."""
    page.evaluate("(off) => document.body.classList.toggle('without-charts', off)", not shown)


def wait_until_drawn(page):
    """Wait until the board has drawn all of the page that the address names."""
    page.wait_for_function(
        """() => {
            const drawn = document.querySelector("footer[data-address]")?.dataset.address;
            const plain = (url) => url.pathname + new URLSearchParams(url.search);
            return drawn !== undefined
                && plain(new URL(drawn, location.origin)) === plain(location)
                && document.querySelector("[data-test-script-state=notRunning]")
                && !document.querySelector("[data-testid=stSkeleton]")
                && (document.body.matches(".without-charts")
                    || document.querySelectorAll("[data-testid=stVegaLiteChart]:has(.marks)").length
                    === document.querySelectorAll(".chart-title:not(:has(p))").length);
        }""",
        polling=30,
    )


def go(page, address):
    """Move to another page of a board that is already open, as its links do."""
    # A second drawing of the same address could not be told from the first, and so not waited for.
    if urljoin(page.url, address) != page.url:
        page.evaluate(MOVE, address)
    wait_until_drawn(page)


def health_table(page):
    return figures_in(page, "#tools")


def figures_in(page, table):
    """Return a table's rows, in order, each as the text of its figures by name."""
    return page.locator(f"{table} tbody tr").evaluate_all(
        """(rows) => rows.map((row) => Object.fromEntries(
            [...row.querySelectorAll("[data-figure]")].map((e) => [e.dataset.figure, e.innerText])
        ))"""
    )


def visit(page, path="", /, **query):
    go(page, f"/{path}?{urlencode({'live': 'off'} | query)}")


def follow(page, selector):
    page.locator(selector).first.click()
    wait_until_drawn(page)


def query_of(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def open_menu(page, name):
    """Open a menu, and return its options."""
    box = page.get_by_role("combobox", name=name)
    # A scroll closes a menu, and its event comes only with the next frame.
    box.scroll_into_view_if_needed()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box.click()
    page.get_by_role("option").first.wait_for()
    return page.get_by_role("option")


def choose(page, menu, option):
    before = page.url
    open_menu(page, menu)
    page.get_by_role("option", name=option, exact=True).click()
    page.wait_for_url(lambda url: url != before)
    wait_until_drawn(page)
