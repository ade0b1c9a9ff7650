"""The page's side of the HTTP interface."""

import time

import httpx
import numpy as np


class Client:
    """`photo` is the open photo, as the server last sent it. `answers` meet its questions."""

    def __init__(self, link, answers="keep-unnamed,keep-stacked,merge,delete"):
        self.link = link
        self.origin, _, fragment = link.partition("/#")
        self.token = fragment.partition("token=")[2]
        headers = {"Authorization": f"Bearer {self.token}", "X-Owseg-Answers": answers}
        self.http = httpx.Client(
            base_url=self.origin, headers=headers, timeout=120, trust_env=False, verify=False
        )
        self.photo = None

    def call(self, method, path, body=None, status=200):
        response = self.http.request(method, f"/api{path}", json=body)
        assert response.status_code in np.atleast_1d(status), response.text
        return response.json()

    def get(self, path, status=200):
        return self.call("GET", path, status=status)

    def open(self, photo):
        """Open a photo, and wait until it is ready or has a problem."""
        start = time.monotonic()
        while (waited := time.monotonic() - start) < 600:
            self.photo = self.call("POST", f"/photos/{photo}/open")
            if self.photo["ready"] or self.photo["problem"]:
                return self.photo
            time.sleep(min(0.02 + waited / 4, 1))
        raise TimeoutError

    def edit(self, op, status=200, **fields):
        """Send an edit of the open photo. `class_` stands for the field `class`."""
        body = {name.rstrip("_"): value for name, value in fields.items()}
        body = {"op": op, "revision": self.photo["revision"], **body}
        answer = self.call("POST", f"/photos/{self.photo['id']}/edits", body, status)
        if "error" not in answer:
            self.photo = answer
        return answer

    def travel(self, way):
        """Undo or redo the open photo's last action, if there is one."""
        path = f"/photos/{self.photo['id']}"
        if action := self.get(path)[way]:
            self.call("POST", f"/actions/{action['id']}/{way}")
        self.photo = self.get(path)
        return self.photo

    def ids(self, state=None):
        return [each["id"] for each in self.photo["objects"] if state in (None, each["state"])]

    def classes(self):
        return {each["name"]: each["id"] for each in self.get("/project")["classes"]}
