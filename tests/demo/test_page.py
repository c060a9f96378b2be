"""The shipment page follows the database without a reload."""

import os
import signal

import pytest
from playwright.sync_api import expect

SEEDED = ["Bill of lading", "Commercial invoice", "Packing list", "Certificate of origin"]
ADD_DOCUMENT = "insert into demo.documents (shipment_id, name) values (%s, %s)"

expect.set_options(timeout=20_000)


@pytest.fixture
def server(serve_demo, page):
    """Four workers, with the page open and live. A reload fails the test."""
    server = serve_demo(workers=4)
    page.goto(server.url)
    expect(page.get_by_role("status")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")
    yield server
    assert page.evaluate("window.neverReloaded")


def names(page):
    return page.locator("#documents .name")


@pytest.mark.usefixtures("server")
def test_the_statements_on_the_page_change_the_page(page, sql):
    insert, update, delete = page.locator(".statement code").all_text_contents()

    sql.execute(insert)
    expect(names(page)).to_have_text([*SEEDED, "Insurance certificate"])

    sql.execute(update)
    expect(page.locator("#documents .status")).to_have_text(
        ["verified", "verified", "verified", "rejected", "verified"]
    )

    sql.execute(delete)
    expect(names(page)).to_have_text([*SEEDED[:3], "Insurance certificate"])


@pytest.mark.usefixtures("server")
def test_markup_in_a_name_stays_text(page, sql):
    markup = "<img src=x onerror=alert(1)> & <b>bold</b>"
    sql.execute(ADD_DOCUMENT, [1, markup])
    expect(names(page)).to_have_text([*SEEDED, markup])
    expect(page.locator("#documents img, #documents b")).to_have_count(0)


@pytest.mark.usefixtures("server")
def test_rows_leave_the_page_until_it_is_empty(page, sql):
    empty = page.get_by_text("No documents yet")
    sql.execute(ADD_DOCUMENT, [2, "Another organisation's"])
    sql.execute("update demo.documents set shipment_id = 2 where name = 'Bill of lading'")
    expect(names(page)).to_have_text(SEEDED[1:])
    expect(empty).to_be_hidden()

    sql.execute("truncate demo.documents")
    expect(empty).to_be_visible()


def test_the_page_reconnects_and_catches_up(server, page, sql):
    page.route("**/demo/visitor-token", lambda route: route.abort())
    for pid in server.worker_pids():
        os.kill(pid, signal.SIGKILL)
    expect(page.get_by_role("status")).to_have_text("Reconnecting")
    sql.execute(ADD_DOCUMENT, [1, "Added meanwhile"])

    page.unroute("**/demo/visitor-token")
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(names(page)).to_have_text([*SEEDED, "Added meanwhile"])


@pytest.mark.usefixtures("server")
def test_a_long_name_fits_a_phone(page, sql):
    page.set_viewport_size({"width": 320, "height": 640})
    sql.execute(ADD_DOCUMENT, [1, "x" * 200])
    expect(names(page)).to_have_count(5)
    expect(page.locator("#documents .status").last).to_be_visible()
    assert page.locator("#documents").evaluate("list => list.scrollWidth") <= 320
    assert page.evaluate("document.documentElement.scrollWidth") == 320
