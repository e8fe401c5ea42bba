"""Uses the console as a person does. console.rs sets up each stack, and checks the cloud afterwards."""

import os
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)
complaints = []


def new_page(browser, **options):
    page = browser.new_context(viewport={"width": 1280, "height": 720}, **options).new_page()
    page.set_default_timeout(90_000)
    page.on("dialog", lambda dialog: complaints.append(f"a script has run: {dialog.message}"))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
    return page


def look(page, name):
    """Holds the page to a narrow screen, and takes its pictures if they are wanted."""
    folder = os.environ.get("NATRON_SCREENSHOTS")
    for width, scheme in [(375, "light"), (1280, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(color_scheme=scheme)
        assert page.locator("html").evaluate("it => it.scrollWidth") <= width, f"{name} is wider than {width}"
        if folder:
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def sign_in(browser, url, user):
    page = new_page(browser)
    page.goto(url)
    look(page, "login")
    click(page, "Continue with single sign-on", "link")
    page.locator("input[name=sub]").first.fill(user)
    page.keyboard.press("Enter")
    expect(page.locator("#visitor")).to_have_text(f"{user}@example.org")
    return page


def plan_to_create(page, names):
    click(page, "Machines", "link")
    click(page, "Create machines", "link")
    page.get_by_label("Profile").select_option("web")
    page.get_by_label("Names").fill(names)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("Plan to create")


def ends(page, status):
    expect(page.locator("#summary")).to_have_attribute("data-status", status)


def team(browser, url, hostile):
    page = sign_in(browser, f"{url}/jobs", "bob")
    expect(page).to_have_url(f"{url}/jobs")
    plan_to_create(page, "web1")
    expect(page.get_by_role("alert")).to_contain_text("bob@example.org may not create")
    expect(page.locator("form[action='/run']")).to_have_count(0)
    click(page, "Sign out")
    page.goto(url)
    expect(page.get_by_role("heading")).to_have_text("Sign in")

    page = sign_in(browser, url, "ada")
    expect(page.locator("#count")).to_have_text("7 machines")
    look(page, "machines")
    click(page, hostile, "link")
    expect(page.locator("h1")).to_have_text(hostile)
    page.go_back()
    page.keyboard.press("/")
    page.keyboard.type("EU-WEST db1\n")
    expect(page.locator("#count")).to_have_text("1 of 7 machines")
    click(page, "db1", "link")
    expect(page.get_by_role("region", name="Drift")).to_contain_text("t3.large")
    expect(page.get_by_role("region", name="Settings")).to_contain_text("cloud.profiles.d/db.conf:")
    expect(page.get_by_role("region", name="History")).to_contain_text("created")
    look(page, "machine")

    plan_to_create(page, "web1, web2")
    look(page, "plan")
    click(page, "Create 2 machines")
    ends(page, "ok")
    expect(page.locator("#timeline tbody .badge")).to_have_text(["ready", "ready"])

    plan_to_create(page, "unwanted")
    click(page, "Create 1 machine")
    page.goto(page.url.replace("/jobs/", "/plan?do=cancel&job="))
    click(page, "Cancel the job")
    ends(page, "failed")

    page.goto(f"{url}/machines/doomed")
    click(page, "Retry…")
    click(page, "Retry 1 machine")
    ends(page, "ok")

    page.goto(f"{url}/?fresh=1&profile=web")
    page.get_by_label("Choose web1").press("Space")
    page.get_by_role("button", name="Destroy…").press("Enter")
    page.get_by_role("button", name="Destroy 1 machine").press("Enter")
    ends(page, "ok")

    click(page, "Fleets", "link")
    look(page, "fleets")
    click(page, "shop", "link")
    page.get_by_label("Count").fill("2")
    click(page, "Scale…")
    click(page, "Scale to 2")
    ends(page, "ok")
    page.goto(f"{url}/fleets/shop")
    expect(page.get_by_role("region", name="History")).to_contain_text("scale to 2")
    for verb, status in [
        ("Pause", "paused"),
        ("Resume", "steady"),
        ("Roll back", "steady"),
        ("Roll", "steady"),
    ]:
        page.get_by_label("What to roll").select_option("replace")
        click(page, f"{verb}…")
        page.locator("form[action='/run'] button").click()
        ends(page, "ok")
        page.goto(f"{url}/fleets/shop")
        expect(page.locator("main .badge").first).to_have_text(status)
    expect(page.get_by_role("region", name="Revisions")).to_contain_text("rolled back")
    expect(page.get_by_role("region", name="History")).to_contain_text("roll replace")
    look(page, "fleet")

    for verb in ["Stop", "Start"]:
        page.goto(f"{url}/machines/db2")
        click(page, f"{verb}…")
        click(page, f"{verb} db2")
        ends(page, "ok")
    page.goto(f"{url}/jobs/asked")
    click(page, "Review…", "link")
    expect(page.get_by_role("region", name="Plan")).to_contain_text("granted")
    look(page, "approval")
    click(page, "Approve this plan")
    ends(page, "ok")
    expect(page.locator("main")).to_contain_text("Approved by ada@example.org")

    click(page, "Rules", "link")
    expect(page.get_by_role("region", name="Pending")).to_contain_text("1 of 2 events within 1h")
    for name, text in [("Rules", "natron/ready"), ("Jobs", "ada@example.org"), ("History", "fleet:shop")]:
        click(page, name, "link")
        expect(page.locator("main table").last).to_contain_text(text)
        look(page, name.lower())


def local(browser, link):
    page = new_page(browser)
    page.goto(link)
    plan_to_create(page, "web2 web1")
    click(page, "Create 2 machines")
    ends(page, "running")
    page.locator("html").evaluate("it => it.dataset.loaded = 'once'")
    ends(page, "ok")
    expect(page.locator("html")).to_have_attribute("data-loaded", "once")
    expect(page.locator("#timeline tbody th")).to_have_text(["web1", "web2"])
    expect(page.locator("#timeline .state td:first-child")).to_have_text(
        ["motd", "<b>warm the cache</b>"] * 2
    )
    look(page, "job")
    live = page.locator("#timeline").inner_text()
    page.reload()
    assert page.locator("#timeline").inner_text() == live
    click(page, "web1", "link")
    expect(page.get_by_role("region", name="Logs")).to_contain_text("<script>alert(1)</script>")

    stranger = new_page(browser)
    stranger.goto(link)
    expect(stranger.locator("main")).to_contain_text("its link works once")


with sync_playwright() as playwright:
    # Nothing but loopback resolves, so the browser's own calls home go nowhere.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"]
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    {"team": team, "local": local}[sys.argv[1]](chromium, *sys.argv[2:])
    assert not complaints, complaints
