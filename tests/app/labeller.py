"""Someone who uses the labelling page in one tab of Chromium."""

from playwright.sync_api import expect

from browsers import on_screen


class Labeller:
    """Each action returns once the page says that it is saved. Points are the photo's pixels."""

    def __init__(self, context, link):
        self.page = context.new_page()
        self.page.goto(link)
        self.stage = self.page.locator("#stage")
        self.expect("#photo-name").not_to_be_empty()
        self.expect("#waiting").to_be_hidden()

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def settle(self):
        self.expect("#saved").to_have_text("Saved")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def push(self, name, role="button"):
        self.page.get_by_role(role, name=name).first.click()
        self.settle()

    def click(self, point, **options):
        self.page.mouse.click(*on_screen(self.stage, *point), **options)
        self.settle()

    def drag(self, start, end):
        start, end = on_screen(self.stage, *start), on_screen(self.stage, *end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
        self.settle()

    def sees(self, accepted, suggested=()):
        """Wait until the list of the photo's objects has these names."""
        self.expect("#object-list .accepted .cut").to_have_text(list(accepted))
        self.expect("#object-list .tentative .cut").to_have_text(list(suggested))
