"""Chromium for the tests of the viewer and the labelling app. No browser is ever downloaded."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update"""
PATIENCE_MS = int(os.environ.get("OWSEG_TEST_PATIENCE_MS", 120_000))
"""Only a failing test waits this long. A busy machine needs much of it."""

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        yield browser
        browser.close()


@contextmanager
def window(browser, **options):
    """Open a fresh profile. A script error, a blocked resource or an outside request fails."""
    context = browser.new_context(**{"viewport": {"width": 1200, "height": 760}} | options)
    context.set_default_timeout(PATIENCE_MS)
    faults, local = [], ("file:", "data:", "http://127.0.0.1:")
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    with context:
        yield context
    assert faults == []


def on_screen(stage, x, y):
    """Return the window's coordinates of a point of the photo that a stage shows."""
    picture = stage.locator("image").first
    box = picture.bounding_box()
    scale = box["width"] / float(picture.get_attribute("width"))
    return box["x"] + x * scale, box["y"] + y * scale
