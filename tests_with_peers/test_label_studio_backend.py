"""`serve` as the ML backend of a real Label Studio, through its API and in its own page."""

import re
from pathlib import Path

import httpx
import numpy as np
import pytest
from label_studio_sdk.converter import brush

import owseg
from browsers import PATIENCE_MS, chromium
from fake_model import centres, draw_photos
from owseg.app.serving.label_studio import MOST_TASKS_AT_ONCE
from owseg.app.serving.serve import serving

TOKEN = "secret"
MASKS = (
    "window.Htx?.annotationStore.selected?.regions.filter((each) => each.type === 'brushregion')"
)
DOCS = Path(__file__).parents[1] / "docs/serving.md"


@pytest.fixture(scope="module")
def model():
    return owseg.load("fast")


@pytest.fixture(scope="module")
def api(label_studio):
    """A client that is logged in."""
    address, user = label_studio
    with httpx.Client(base_url=address, timeout=600, trust_env=False, verify=False) as client:
        client.get("/user/login/")
        client.post(
            "/user/login/", data=user | {"csrfmiddlewaretoken": client.cookies["csrftoken"]}
        )
        client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
        yield client


@pytest.fixture(scope="module")
def backend(label_studio, api, model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABEL_STUDIO_API_KEY", post(api, "token/")["token"])
        with serving(lambda: model, port=0, token=TOKEN, label_studio=label_studio[0]) as address:
            yield address


def post(api, path, **options):
    answer = api.post(f"/api/{path}", **options)
    assert answer.is_success, answer.text
    return answer.json()


def new_project(api, backend, config, photos):
    """Upload photos to a new project, connect the backend, and return the ids of it and them."""
    project = post(api, "projects/", json={"title": "owseg", "label_config": config})["id"]
    for photo in photos:
        post(api, f"projects/{project}/import", files={"file": (photo.name, photo.read_bytes())})
    login = {"auth_method": "BASIC_AUTH", "basic_auth_user": "any", "basic_auth_pass": TOKEN}
    connection = {"project": project, "title": "owseg", "url": backend, "is_interactive": True}
    assert post(api, "ml/", json=connection | login)["state"] == "CO"
    tasks = api.get("/api/tasks/", params={"project": project}).json()["tasks"]
    return project, [task["id"] for task in tasks]


def predicted(api, project, tasks):
    action = f"dm/actions?id=retrieve_tasks_predictions&project={project}"
    post(api, action, json={"selectedItems": {"all": True, "excluded": []}})
    stored = [api.get("/api/predictions/", params={"task": task}).json() for task in tasks]
    return [prediction["result"] for (prediction,) in stored]


def mask_of(region):
    shape = (region["original_height"], region["original_width"], 4)
    return brush.decode_rle(region["value"]["rle"]).reshape(shape)[..., 3] > 127


@pytest.mark.parametrize(
    ("tag", "count"),
    [("BrushLabels", MOST_TASKS_AT_ONCE + 1), ("PolygonLabels", 2), ("RectangleLabels", 1)],
)
def test_each_task_of_a_batch_gets_its_own_objects(api, backend, model, tmp_path, tag, count):
    photos = draw_photos(tmp_path, count)
    labels = f'<{tag} name="a" toName="i"><Label value="disc"/><Label value="tile"/></{tag}>'
    config = f'<View><Image name="i" value="$photo"/>{labels}</View>'
    results = predicted(api, *new_project(api, backend, config, photos))
    for photo, regions in zip(photos, results, strict=True):
        expected = model.predict(photo).masks
        assert [each["type"] for each in regions] == [tag.lower()] * len(expected) != []
        if tag == "BrushLabels":
            assert np.array_equal(list(map(mask_of, regions)), expected.dense())


def take_smart_tool(page, name, label_key):
    tools = "Htx.annotationStore.selected.names.get('image').getToolsManager()"
    for _ in range(8):
        page.locator(".lsf-tool_smart").first.click(position={"x": 16, "y": 16})
        page.wait_for_timeout(500)
        if page.evaluate(f"{tools}.findSelectedTool()?.fullName") == f"{name}-dynamic":
            return page.keyboard.press(label_key)
    raise AssertionError(f"Label Studio offers no smart {name}.")


def test_the_page_shows_the_masks_and_a_click_or_a_box_adds_one(api, backend, model, tmp_path):
    (photo,), address = draw_photos(tmp_path, 1), str(api.base_url).rstrip("/")
    config = re.search(r"<View>.*</View>", DOCS.read_text(), re.DOTALL)[0]
    project, (task,) = new_project(api, backend, config, [photo])
    (regions,) = predicted(api, project, [task])
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1400, "height": 900})
        context.set_default_timeout(PATIENCE_MS)
        context.route(lambda url: not url.startswith(address), lambda route: route.abort())
        context.add_cookies(
            [{"name": name, "value": value, "url": address} for name, value in api.cookies.items()]
        )
        page = context.new_page()
        page.goto(f"{address}/projects/{project}/data")
        page.get_by_role("img", name="Data").click()
        page.wait_for_function(f"() => ({MASKS})?.length === {len(regions)}")
        page.screenshot(path=tmp_path / "masks.png")
        page.evaluate("Htx.annotationStore.selected.deleteAllRegions()")
        page.get_by_text("Auto-Annotation").click()
        page.get_by_text("Auto-Accept Suggestions").click()
        page.evaluate("document.activeElement.blur()")
        shown = page.locator(".konvajs-content").first.bounding_box()
        corner, zoom = np.array([shown["x"], shown["y"]]), shown["width"] / 320
        with page.expect_response("**/interactive-annotating"):
            take_smart_tool(page, "KeyPointTool", label_key="2")
            page.mouse.click(*corner + zoom * np.array(centres(0)["blue"]))
        page.wait_for_function(f"() => ({MASKS}).length === 1")
        page.screenshot(path=tmp_path / "clicked.png")
        with page.expect_response("**/interactive-annotating"):
            take_smart_tool(page, "RectangleTool", label_key="3")
            page.mouse.move(*corner + zoom * np.array([30, 38]))
            page.mouse.down()
            page.mouse.move(*corner + zoom * np.array([98, 106]), steps=5)
            page.mouse.up()
        page.wait_for_function(f"() => ({MASKS}).length === 2")
        with page.expect_response(
            lambda answer: answer.request.method == "POST" and "/annotations" in answer.url
        ):
            page.get_by_role("button", name="Submit").click()
    (annotation,) = api.get(f"/api/tasks/{task}/annotations/").json()
    drawn = [mask_of(each) for each in annotation["result"] if each["type"] == "brushlabels"]
    expected = [[194, 42, 254, 102], [34, 42, 94, 102]]
    assert owseg.Masks.from_dense(drawn).boxes() == pytest.approx(np.array(expected), abs=2)
