"""The page in a real browser, opened from disk."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import owseg
from browsers import chromium, on_screen, window
from builders import coco_rle, instances, rectangles, save, write_json
from owseg.core.units import PixelScale
from owseg.viewer.page import draw_pictures, ids_and_unit, save_files, write_page

HOSTILE = '<img src=x onerror="document.title=1"><script>$x #?.png'
A, B, C = (10, 10, 60, 60), (30, 30, 40, 40), (70, 70, 90, 90)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with window(browser, has_touch=True) as context:
        yield context.new_page()


@pytest.fixture
def compared(tmp_path):
    """The link of a page with two images, their annotations, and two files of predictions."""

    def records(*rows):
        return [
            {"image_id": i, "segmentation": coco_rle(rectangles([box])[0]), field: value}
            for i, box, field, value in rows
        ]

    names = ["easy.png", HOSTILE]
    for name in names:
        save(tmp_path / name, np.zeros((100, 100, 3)))
    images = [
        {"id": i, "file_name": name, "height": 100, "width": 100} for i, name in enumerate(names)
    ]
    truth = records(
        *[(i, box, "category_id", c) for i, box, c in [(0, A, 1), (1, A, 1), (1, B, 1), (1, C, 2)]]
    )
    classes = [{"id": 1, "name": "nut"}, {"id": 2, "name": "<i>bolt"}]
    data = write_json(
        tmp_path / "data.json", {"images": images, "annotations": truth, "categories": classes}
    )
    first = [(0, A, 0.9), (1, A, 0.3), (1, A, 0.2), (1, B, 0.8)]
    second = [(0, A, 0.9), (1, C, 0.9)]
    files = [
        write_json(tmp_path / name, records(*[(i, box, "score", s) for i, box, s in rows]))
        for name, rows in [("1.json", first), ("2.json", second)]
    ]
    return owseg.view(data, tmp_path / "out", predictions=files).page.as_uri()


def shows(page, **texts):
    for name, text in texts.items():
        expect(page.locator(f"#{name}")).to_have_text(text)


def hovering(page, x, y):
    """Point at the first image, and return an expectation of its caption."""
    page.mouse.move(*on_screen(page.locator("#grid .stage").first, x, y))
    return expect(page.locator(".count").first)


def test_hover_slider_and_names_that_hold_html(page, tmp_path):
    name = HOSTILE + "</script>"
    objects = instances([B, A], scores=[0.9, 0.5], categories=["<b>small</b>", "large"])
    files, image = draw_pictures(0, name + ".jpg", Image.new("RGB", (100, 100)), objects)
    save_files(tmp_path, files)
    write_page(tmp_path, "By owseg", ["predictions"], [image | {"name": name}], [name] * 23)
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".tags span")).to_have_text(["large", "<b>small</b>"])
    expect(page.locator(".name")).to_have_text(name)
    expect(page.locator("#skipped summary")).to_have_text("23 images skipped")
    expect(page.locator("#skipped li")).to_have_text([name] * 20 + ["And 3 more."])
    assert (page.locator("img, main b").count(), page.title()) == (0, "owseg: By owseg")
    hovering(page, 35, 35).to_have_text("<b>small</b>, 0.90, 100 px")
    hovering(page, 20, 20).to_have_text("large, 0.50, 2500 px")
    hovering(page, 80, 20).to_have_text("2 masks")
    page.locator("#score").fill("0.6")
    expect(page.locator(".mask")).to_have_count(1)
    shows(page, summary="1 mask in 1 image")


def test_found_missed_and_two_files(page, compared):
    page.goto(compared)
    shows(page, summary="2 only by the first, 1 only by the second in 2 images")
    expect(page.locator(".name")).to_have_text([HOSTILE, "easy.png"])
    expect(page.locator(".mask")).to_have_count(3)
    hovering(page, 80, 80).to_have_text("<i>bolt, 0.90, 400 px")
    page.locator("#mode").select_option(index=1)
    shows(page, summary="1 of 4 missed in 2 images")
    expect(page.locator(".mask")).to_have_count(4)
    hovering(page, 20, 80).to_have_text("1 of 3 missed")
    hovering(page, 80, 80).to_have_text("<i>bolt, missed, 400 px")
    expect(page.locator("#missed li")).to_have_text(["<i>bolt 1 of 1"])
    page.locator("#score").fill("0.5")
    page.locator("#order").select_option("listed")
    shows(page, summary="2 of 4 missed in 2 images")
    expect(page.locator(".name")).to_have_text(["easy.png", HOSTILE])
    expect(page.locator("#missed li")).to_have_text(["nut 1 of 3", "<i>bolt 1 of 1"])


def test_keys_zoom_and_taps(page, compared):
    page.goto(compared)
    page.locator("#mode").select_option(index=1)
    page.locator("#search").focus()
    for key in ["Tab", "Tab", "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    shows(page, name="easy.png", place="2 of 2")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#masks li")).to_have_count(3)
    page.keyboard.press("ArrowDown")
    shows(page, about="<i>bolt, missed, 400 px")
    stage = page.locator("#stage")
    width = stage.locator("image").bounding_box()["width"]
    page.keyboard.press("+")
    assert stage.locator("image").bounding_box()["width"] == pytest.approx(1.5 * width)
    page.touchscreen.tap(*on_screen(stage, 35, 35))
    shows(page, about="nut, 0.80, 100 px")
    page.keyboard.press("Escape")
    expect(page.locator("#grid .stage").first).to_be_focused()


def test_the_open_image_stays_when_the_slider_reorders_the_rest(page, compared):
    page.goto(compared)
    page.locator("#mode").select_option(index=2)
    page.get_by_role("button", name="easy.png").click()
    box = page.locator("#stage image").bounding_box()
    page.locator("#mode").select_option(index=0)
    shows(page, name="easy.png", place="2 of 2")
    page.locator("#score").fill("0.95")
    shows(page, name="easy.png", place="1 of 2")
    assert page.locator("#stage image").bounding_box() == pytest.approx(box, abs=1)


def test_back_restores_the_controls_and_their_counts(page, compared, tmp_path):
    page.goto(compared)
    page.locator("#mode").select_option(index=1)
    page.locator("#score").fill("0.5")
    page.goto((tmp_path / "easy.png").as_uri())
    page.go_back()
    shows(page, summary="2 of 4 missed in 2 images", threshold="0.50")
    expect(page.locator("#score")).to_have_value("0.5")
    expect(page.locator("#mode option:checked")).to_have_text("Found and missed by 1.json")


def test_of_5000_images_only_a_page_is_loaded(page, tmp_path):
    photo, objects = Image.new("RGB", (100, 100)), instances([A], scores=[0.9])
    files, image = draw_pictures(0, "a.jpg", photo, objects)
    save_files(tmp_path, files)
    images = [image | {"name": f"{i}.png", "number": i} for i in range(5000)]
    for i in [*range(1, 48), 4999]:
        (tmp_path / f"viewer/{i}.js").write_text(
            (tmp_path / "viewer/0.js").read_text().replace("(0,", f"({i},")
        )
    write_page(tmp_path, "many", ["predictions"], images, [])
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".mask")).to_have_count(24)
    shows(page, summary="5000 masks in 5000 images")
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".name").first).to_have_text("24.png")
    expect(page.locator("#pager span")).to_have_text("2 of 209")
    page.locator("#search").fill("4999")
    expect(page.locator(".mask")).to_have_count(1)


@pytest.fixture
def many(tmp_path):
    """The link of a page with 60 images, whose two masks both have scores that read 0.93."""
    objects, images = instances([A, C], scores=[0.9261, 0.9349]), []
    for number in range(60):
        files, figures = draw_pictures(number, "a.jpg", Image.new("RGB", (100, 100)), objects)
        save_files(tmp_path, files)
        images.append({"name": f"{'a-long-folder/' * 9}{number}.jpg"} | figures)
    write_page(tmp_path, "many", ["predictions"], images, [])
    return (tmp_path / "index.html").as_uri()


def test_scores_are_filtered_as_they_read_and_shown_under_the_pointer(page, many):
    page.goto(many)
    page.locator("#score").fill("0.9339")
    shows(page, threshold="0.93", summary="120 masks in 60 images")
    caption = page.locator(".name").first
    outer, inner = caption.bounding_box(), caption.locator("bdi").bounding_box()
    assert inner["x"] < outer["x"]
    assert inner["x"] + inner["width"] == pytest.approx(outer["x"] + outer["width"], abs=1)
    page.locator("#grid .stage").first.click()
    page.mouse.move(*on_screen(page.locator("#stage"), 80, 80))
    shows(page, about="0.93, 400 px")
    page.mouse.move(*on_screen(page.locator("#stage"), 80, 20))
    shows(page, about="2 masks")


def test_back_keeps_the_place_in_the_grid(page, many):
    page.goto(many)
    page.locator("#search").fill("jpg")
    page.get_by_role("button", name="Next").click()
    card = page.locator("figure").nth(13)
    card.scroll_into_view_if_needed()
    place = card.bounding_box()
    for part in [".stage", "a"]:
        card.locator(part).click()
        expect(page.locator("#grid")).to_be_hidden()
        page.go_back()
        expect(page.locator("#pager span")).to_have_text("2 of 3")
        expect(page.locator("#search")).to_have_value("jpg")
        assert card.bounding_box() == place


def test_a_tracked_mask_shows_its_id_and_keeps_its_colour(page, tmp_path):
    objects, images = instances([A, C], scores=[0.9, 0.9], track_ids=[4, 9]), []
    for number, own in enumerate([objects, objects[::-1]]):
        files, figures = draw_pictures(number, f"{number}.jpg", Image.new("RGB", (100, 100)), own)
        save_files(tmp_path, files)
        images.append({"name": str(number)} | figures)
    write_page(tmp_path, "Tracks", ["predictions"], images, [])
    page.goto((tmp_path / "index.html").as_uri())
    page.locator("#grid .stage").first.click()
    swatch = page.locator("#masks li", has_text="object #4").locator(".swatch")
    colour = swatch.get_attribute("style")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#masks li").first).to_contain_text("object #9")
    expect(swatch).to_have_attribute("style", colour)


def test_ids_sizes_and_the_histogram(page, tmp_path):
    objects = instances([B, A, C], scores=[0.5, 0.9, 0.7])
    files, image = draw_pictures(0, "a.jpg", Image.new("RGB", (100, 100)), objects)
    save_files(tmp_path, files)
    image |= {"name": "a.jpg"} | ids_and_unit([7, 8, 9], PixelScale.of("0.5um"))
    write_page(tmp_path, "sizes", ["predictions"], [image], [])
    page.goto((tmp_path / "index.html").as_uri())
    hovering(page, 35, 35).to_have_text("7: object, 0.50, 25 µm²")
    expect(page.locator("#sizes p span")).to_have_text(["25 µm²", "median 100 µm²", "625 µm²"])
    expect(page.locator('#sizes [title="1 object from 85 µm² to 105 µm²"]')).to_be_visible()
    page.locator("#score").fill("0.6")
    expect(page.locator("#sizes p span").first).to_have_text("100 µm²")
    page.get_by_role("button", name="a.jpg").click()
    expect(page.locator("#masks li")).to_have_text(["8: object625 µm²0.90", "9: object100 µm²0.70"])
