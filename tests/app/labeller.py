"""Someone who uses the labelling page in one tab of a browser."""

from playwright.sync_api import expect

from browsers import on_screen
from fake_model import centres

NAMELESS = "No name"
IS_SETTLED = "document.getElementById('saved').textContent !== 'Saving…'"


class Labeller:
    """Each action returns once the page has dealt with it. Points are the photo's pixels."""

    def __init__(self, context, link):
        self.page = context.new_page()
        self.page.goto(link)
        self.stage = self.page.locator("#stage")
        self.expect("#photo-name").not_to_be_empty()
        self.expect("#waiting").to_be_hidden()

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def settle(self):
        """Wait for the page, and then press a key that does nothing.

        A test is quicker than a person, and its next action would otherwise count as a repeat.
        """
        self.page.evaluate(
            f"async () => {{ while (!({IS_SETTLED})) await new Promise((go) => setTimeout(go, 5));"
            "document.body.dispatchEvent(new KeyboardEvent('keydown', "
            "{ key: 'Shift', code: 'ShiftLeft', bubbles: true })); }"
        )

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def type_name(self, name):
        self.press("n")
        self.page.keyboard.insert_text(name)
        self.press("Enter")

    def push(self, name, role="button"):
        self.operate(self.page.get_by_role(role, name=name).first)
        if role == "link":
            # The address changes in a later task, and the screen that it names must then load.
            self.page.evaluate("new Promise((go) => requestAnimationFrame(() => setTimeout(go)))")
            self.expect("main[aria-busy]").to_have_count(0)
        self.settle()

    def operate(self, control):
        control.click()

    def click(self, point, **options):
        self.page.mouse.click(*on_screen(self.stage, *point), **options)
        self.settle()

    def double_click(self, point):
        self.page.mouse.dblclick(*on_screen(self.stage, *point))
        self.settle()

    def drag(self, start, end, key=None):
        """Drag, and press any `key` just before letting go."""
        start, end = on_screen(self.stage, *start), on_screen(self.stage, *end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        if key:
            self.page.keyboard.press(key)
        self.page.mouse.up()
        self.settle()

    def hold(self, part):
        """Keep the next request whose address has this part from leaving, until `release`.

        Playwright's own interception now and then misses a request that comes right after it.
        """
        self.page.evaluate(
            """(part) => {
              const send = fetch;
              window.fetch = async (url, options) => {
                if (url.includes(part) && !window.release)
                  await new Promise((resolve) => (window.release = resolve));
                return send(url, options);
              };
            }""",
            part,
        )

    def is_held(self):
        self.page.evaluate(
            "async () => { while (!window.release) await new Promise((go) => setTimeout(go, 5)); }"
        )

    def release(self):
        self.is_held()
        self.page.evaluate("window.release()")

    def sees(self, accepted, suggested=()):
        """Wait until the list of the photo's objects has these names."""
        self.expect("#object-list .accepted .cut").to_have_text(list(accepted))
        self.expect("#object-list .tentative .cut").to_have_text(list(suggested))

    def is_on(self, name):
        """Wait until the photo with this file name is open and prepared."""
        self.expect("#photo-name").to_have_text(name)
        self.expect("#waiting").to_be_hidden()

    def is_asked(self, words):
        self.expect("dialog[open] #question").to_contain_text(words)

    def answer(self, words):
        self.page.locator("#answers").get_by_role("button", name=words).click()
        self.expect("#answers button").to_have_count(0)
        self.settle()


class Fingers(Labeller):
    """Uses a touch screen, and neither mouse nor keys."""

    def operate(self, control):
        control.tap()

    def click(self, point):
        self.stage.scroll_into_view_if_needed()
        self.page.touchscreen.tap(*on_screen(self.stage, *point))
        self.settle()

    def drag(self, start, end):
        self.stage.scroll_into_view_if_needed()
        screen = self.page.context.new_cdp_session(self.page)
        for kind, points in [("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])]:
            places = [dict(zip("xy", on_screen(self.stage, *each), strict=True)) for each in points]
            # A finger that lifts in full motion starts a fling, which swallows the next tap.
            self.page.wait_for_timeout(0 if points else 100)
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": places})
        self.settle()


def label_first_photo(user):
    """Label the `api` fixture's first photo by pointing alone, with a split and a merge."""
    red, blue, _ = centres(0).values()
    for name, point in [("disc", red), ("square", blue)]:
        user.push(name)
        user.click(point)
    user.push("dot")
    user.drag((110, 175), (145, 210))
    user.push("Split")
    user.drag((224, 30), (224, 115))
    user.sees(["disc", "square", "dot", "square"])
    user.push("Select")
    user.click((205, 70))
    user.push("Select more")
    user.click((245, 70))
    user.push("Merge")
    user.push("Finish this photo")
    user.is_on("001.png")


def assert_is_labelled(api):
    photo, names = api.get("/photos/1"), {i: name for name, i in api.classes().items()}
    assert photo["state"] == "finished"
    assert sorted((names[each["class"]], each["box"]) for each in photo["objects"]) == [
        ("disc", [34, 42, 94, 102]),
        ("dot", [118, 182, 138, 202]),
        ("square", [194, 42, 254, 102]),
    ]
    assert max(each["area"] for each in photo["objects"]) == 60 * 60
