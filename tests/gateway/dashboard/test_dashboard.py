"""The dashboard, in headless Chromium."""

import re
import threading
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from broker import Client, ModelError
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.presence import Heartbeat
from tests.gateway.players import Countdown
from tests.selfplay.test_showcase import finished
from tests.support.games import Pig
from tests.support.needs import need, with_all_programs
from tests.support.serving import FactorySource, Scale
from tests.support.waiting import wait_until
from workers.selfplay.actor import Actor
from workers.selfplay.pool import ActorSettings
from workers.selfplay.showcase import Showcase

HOSTILE = "<img src=x onerror=alert(1)>"
PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = need("chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[offline, "--disable-gpu"], env=with_all_programs()
        )


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on a request to another host, or on an error in the console
    other than the browser's own note of one of `statuses`.
    """
    context, faults = browser.new_context(viewport={"width": 1280, "height": 1000}), []
    context.set_default_timeout(PATIENCE_MS)

    def open_page(gateway, path="/", statuses=()):
        def on_console(message):
            if not any(f"status of {status}" in message.text for status in statuses):
                faults.append(message.text)

        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(f"{gateway.url}/") or faults.append(r.url))
        page.goto(gateway.url + path)
        return page

    yield open_page
    context.close()
    assert not faults


def click(page, *squares):
    expect(page.locator("#turn")).to_contain_text("Your move")
    for square in squares:
        page.click(f"[data-square={square}]")


def expect_moves(page, moves):
    expect(page.locator("#played")).to_have_text(moves)


class HeldAnswers:
    """The board's answers, each kept from the page until `release`."""

    def __init__(self, page):
        self._page, self._held = page, []
        page.route("**/dashboard/board/*", self._hold)

    def _hold(self, route):
        self._held.append((route, route.fetch()))

    def wait_for(self, count):
        wait_until(lambda: self._page.evaluate("true") and len(self._held) >= count)

    def release(self, place=0):
        self.wait_for(1)
        route, response = self._held.pop(place)
        route.fulfill(response=response)


def rating(version, elo):
    score = {"x": {"wins": 6, "draws": 3, "losses": 1}, "o": {"wins": 2, "draws": 3, "losses": 5}}
    numbers = {"elo": elo, "low": elo - 50, "high": elo + 50, "games": 20}
    return {"player": str(version), "version": version, "by_side": score, **numbers}


def test_a_fresh_page_has_its_curves_and_then_live_traffic(games, visit):
    with Transport(games.redis_url) as transport:
        Directory(transport).post(
            "tictactoe", "ratings", {"ratings": [rating(0, 0), rating(1, 300)]}
        )
    page = visit(games, "/#tictactoe")
    expect(page.locator("#learning")).to_have_text("Not nowNo trainer is running")
    curves = (
        "Object.values(Chart.instances).map((c) => c.data.datasets.map((d) => d.data.at(-1)?.y))"
    )
    assert page.evaluate(curves)[-2:] == [[300, 250, 350], [1.25]]
    expect(page.locator("#results .keys").last).to_have_text("x wins 50%draws 30%o wins 20%")
    expect(page.locator("#versions tbody tr").first).to_contain_text(re.compile("1.*contrary.*300"))
    expect(page.locator("#workers .chip")).to_have_text("v0")

    page.hover("#strength canvas", position={"x": 250, "y": 100})
    tip = "Chart.getChart(document.querySelector('#strength canvas')).tooltip.body?.[0]?.lines"
    assert wait_until(lambda: page.evaluate(tip)) == ["Elo 300 (250 to 350), 20 games"]

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.get_by_role("link", name="scale").click()
    expect(page.locator("#no-board")).to_have_text("This model plays no game.")
    expect(page.locator("#training .empty")).to_have_text("No trainer is running.")
    expect(page.locator("#tiles .note").nth(1)).to_have_text("no requests")
    with Client(games.redis_url) as fleet:
        fleet.predict("scale", [[1, 2, 3, 4]] * 7)
    figures = [re.compile(r"[\d.]+rows/s"), re.compile(r"[\d.]+ms"), "7rows", "0requests"]
    expect(page.locator("#tiles .figure")).to_have_text(figures)


def test_a_game_by_clicks_and_keys_against_any_version_with_either_colour(games, visit):
    page = visit(games, "/#tictactoe")
    page.select_option("#simulations", "0")
    expect(page.locator("#evaluation .keys")).to_have_text("x 75%o 25%")
    expect(page.locator("[data-square=c3]")).to_have_accessible_name("c3, empty, legal move, 63%")
    click(page, "a1")
    expect_moves(page, "a1 c3")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect_moves(page, "a1 c3 a2 b3")
    click(page, "a3")
    expect(page.locator("#talk")).to_have_text("You win. You played a3: three in a row.")
    page.click("#undo")
    expect_moves(page, "a1 c3 a2 b3")
    click(page, "b1")
    expect(page.locator("#turn")).to_have_text("You lose.")

    page.select_option("#version", "1")
    page.select_option("#side", label="o")
    expect_moves(page, "a1")
    expect(page.locator("#evaluation")).to_contain_text("by version 1")
    click(page, "b2")
    expect_moves(page, "a1 b2 b1")
    page.click("#restart")
    expect_moves(page, "a1")


def test_every_kind_of_game_can_be_played(games, visit):
    page = visit(games, "/#tablut")
    expect(page.locator("#arrows polygon")).to_have_count(5)
    click(page, "e3", "h3")
    expect_moves(page, re.compile(r"^e3-h3 \w\d-\w\d$"))
    expect(page.locator("[data-square=h3]")).to_have_accessible_name("h3, white")

    for model, game, square, moves in (
        ("reversi", "reversi", "d3", r"^d3 \w\d$"),
        ("four", "connectfour", "c1", r"^c \w$"),
    ):
        page.get_by_role("link", name=model).click()
        expect(page.locator("#game")).to_have_text(game)
        click(page, square)
        expect_moves(page, re.compile(moves))
    expect(page.locator("[data-square=c6]")).to_have_accessible_name("c6, red")

    page.get_by_role("link", name="countdown").click()
    expect(page.locator("#rendered")).to_have_text("5 <i>left</i>")
    page.select_option("#legal", "0")
    page.click("#typed button")
    expect(page.locator("#rendered")).to_have_text("3 <i>left</i>")

    page.get_by_role("link", name="three").click()
    expect(page.locator("#evaluation .keys")).to_have_text(
        ["ann +0.50", "bob \u22120.25", "cy \u22120.25"]
    )
    page.select_option("#side", label="cy")
    expect(page.locator("#talk")).to_have_text(re.compile(r"Your move. Ann played \d. Bob played"))

    page.get_by_role("link", name="darts").click()
    expect(page.locator("#talk")).to_have_text(re.compile(r"Your move. Chance played \d+."))
    for throws in (1, 2, 3):
        page.select_option("#legal", "1")
        page.click("#typed button")
        expect(page.locator("#played span")).to_have_count(1 + throws)
    expect(page.locator("#turn")).to_contain_text("You score")


def test_a_late_answer_never_touches_a_newer_position(games, visit):
    page = visit(games, "/#tictactoe")
    page.select_option("#simulations", "0")
    click(page, "a1")
    expect_moves(page, "a1 c3")
    expect(page.locator("#turn")).to_have_text("Your move.")
    answers = HeldAnswers(page)
    click(page, "a2")
    expect(page.locator("[data-square=a2]")).to_have_accessible_name("a2, X")
    expect(page.locator("#turn")).to_have_text("Thinking…")
    answers.release()
    answers.wait_for(1)  # the network's reply
    page.click("#undo")
    expect_moves(page, "a1 c3")
    answers.wait_for(2)
    answers.release(1)
    answers.release(0)
    expect(page.locator("#table")).to_have_attribute("aria-busy", "false")
    expect_moves(page, "a1 c3")

    click(page, "a2")
    answers.release()
    answers.release()
    click(page, "b1")
    answers.release()
    answers.wait_for(1)  # the reply that wins for o
    page.select_option("#side", label="o")
    answers.wait_for(2)
    answers.release(0)
    expect(page.locator("#talk")).to_have_text("Thinking…")
    expect_moves(page, "")
    page.click("#restart")
    answers.wait_for(2)
    answers.release(0)
    answers.release(0)
    expect(page.locator("#talk")).to_have_text("Your move. X played c3.")


def test_a_double_click_is_one_move_and_a_game_outlives_the_page(games, visit):
    page = visit(games, "/#four", statuses=(503,))
    page.select_option("#simulations", "0")
    click(page, "a1")
    expect(page.locator("#talk")).to_have_text("Your move. You played a. Yellow played g.")
    page.dispatch_event("[data-square=a1]", "click", {"detail": 2})
    expect_moves(page, "a g")

    page.get_by_role("link", name="reversi").click()
    expect(page.locator("#game")).to_have_text("reversi")
    click(page)
    page.dblclick("[data-square=d3]", delay=150)
    expect(page.locator("#news")).to_contain_text("You played d3: 1 disc turns. White played")
    expect(page.locator("#counts")).to_have_text("33")
    page.get_by_role("link", name="four").click()
    expect_moves(page, "a g")
    page.reload()
    expect_moves(page, "a g")

    page.route("**/board/four", lambda route: route.fulfill(status=503, json={"error": "away"}))
    click(page, "b1")
    expect(page.locator("#turn")).to_have_text("Away. Trying again.")
    page.unroute("**/board/four")
    expect(page.locator("#talk")).to_have_text("Your move. You played b. Yellow played g.")


def test_a_phone_holds_the_board_with_its_buttons_and_every_column(games, visit):
    page = visit(games, "/#tablut")
    click(page)
    for width, height in ((320, 568), (390, 664), (568, 320), (844, 340)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("document.querySelector('#play').scrollIntoView()")
        for part in ("#squares", "#version", "#undo", "#restart", "#typed button", "#turn"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99, timeout=5000)
        assert page.locator("[data-square=a1]").bounding_box()["width"] >= 22
        cells = page.locator("#versions td:visible")
        assert cells.count() == page.locator("#versions th").count() >= 6
        assert page.locator("#versions").evaluate("(e) => e.scrollWidth <= e.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_self_play_game_can_be_watched_stepped_through_and_played_on(games, visit):
    plan = ActorSettings(seed=0, games=1, simulations=8, opening_moves=0, quick_share=0)
    with Client(games.redis_url, timeout=60) as fleet:
        Actor(fleet, fleet.info("pig"), Pig(), plan, threading.Event()).run()
    [summary] = games.get("/dashboard/games/pig").json()["games"]
    page = visit(games, "/#pig")
    turn, total = page.locator("#turn"), summary["moves"]
    expect(page.locator("#news")).to_contain_text("Chance played")  # it runs by itself
    page.locator("#ply").fill("0")
    expect(turn).to_have_text(f"Move 1 of {total}: first will play 0.")
    page.click("#forward")
    expect(turn).to_contain_text("Move 2 of")
    expect(page.locator("#preferences .chosen")).to_contain_text("played")
    expect(page.locator("#evaluation")).to_contain_text("by version 0")
    page.reload()
    expect(turn).to_contain_text("Move 2 of")
    for _ in range(total):
        page.keyboard.press("ArrowRight")
    expect(turn).to_have_text(
        {1: "First wins.", 0: "A draw.", -1: "Second wins."}[summary["outcomes"][0]]
    )
    page.click("#back")
    moves = page.locator("#played").text_content()
    page.click("#adopt")
    expect(turn).to_have_text("Your move.")
    expect_moves(page, moves)


def test_every_sample_on_the_api_page_succeeds(games, visit):
    page = visit(games, "/docs")
    expect(page.get_by_role("heading", name="Other routes")).to_be_visible()
    routes = page.locator("summary code").all_text_contents()
    assert {"POST /episodes/tablut", "POST /v2/models/{model}/infer"} <= set(routes)
    page.locator("main form").evaluate_all("(all) => all.forEach((form) => form.requestSubmit())")
    expect(page.locator(".result")).to_have_text([re.compile(r"^\d{3} ")] * len(routes))
    for route, result in zip(routes, page.locator(".result").all_text_contents(), strict=True):
        assert result.startswith("20"), (route, result)
        assert '"failed"' not in result, (route, result)


def test_the_token_hostile_text_and_an_outage(start_gateway, server, transport, serve, visit):
    class Broken(Scale):
        def setup(self):
            raise ModelError(HOSTILE)

    gateway = start_gateway(token="s3crét✓")
    assert gateway.get("/dashboard/fleet").status_code == 401
    assert gateway.post("/dashboard/board/scale", json={}).status_code == 401
    page = visit(gateway, statuses=(401, 503))
    for token, words in (
        ("s3crét\u200b", "needs its token"),
        ("s3crét✓", "That token is wrong. It has “é” (U+00E9)"),
    ):
        expect(page.locator("#blank")).to_contain_text(words)
        page.fill("#token", token)
        page.keyboard.press("Enter")
    expect(page.locator("#blank")).to_contain_text("No models yet")

    serve([FactorySource("scale", Scale, HOSTILE), FactorySource("broken", Broken, "reversi")])
    page.get_by_role("link", name="scale").click()
    server.redis.hset(transport.keys("scale").info, "labels", f'{{"{HOSTILE}": 0, "current": 0}}')
    odd = {"state": HOSTILE, "runtime": "\ud800", "version": 1e99, "rows": float("nan")}
    with Heartbeat(transport, "scale", "worker", lambda: odd):
        for part in ("#versions", "#workers", "#no-board"):
            expect(page.locator(part)).to_contain_text(HOSTILE)
    page.get_by_role("link", name="broken").click()
    expect(page.locator("#problems")).to_contain_text(HOSTILE)
    expect(page.locator("#turn")).to_contain_text(HOSTILE)
    assert page.locator("main img").count() == 0
    Showcase(transport, "scale", Countdown()).offer(finished(Countdown())[0])
    page.get_by_role("link", name="scale").click()  # whose rules the gateway lacks
    expect(page.locator("#rendered")).to_contain_text("<i>left</i>")

    server.kill()
    expect(page.locator("#outage")).to_contain_text(re.compile("Redis.*These figures are from"))
    page.reload()
    expect(page.locator("#blank")).to_contain_text("The fleet cannot be reached")
    api = visit(gateway, "/docs", statuses=(401, 503))
    api.fill("#token", "s3crét✓")
    api.keyboard.press("Enter")
    expect(api.locator("#notice")).to_contain_text(re.compile("Redis.*Trying again"))
    server.start()
    expect(page.locator("#link")).to_have_text("Live")
    expect(api.get_by_role("heading", name="Other routes")).to_be_visible()
    expect(api.locator("#notice")).not_to_contain_text("Trying again")


def test_only_browsers_get_the_page_and_it_holds_no_data(games):
    page = games.get("/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert ("<main" in page.text, "tablut" in page.text) == (True, False)
    assert "tablut" in games.get("/").json()["models"]


def test_many_visitors_share_one_look_a_second(games):
    started = time.monotonic()
    looks = {games.get("/dashboard/fleet").json()["time"] for _ in range(40)}
    assert len(looks) <= time.monotonic() - started + 2
