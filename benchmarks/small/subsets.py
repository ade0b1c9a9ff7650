"""Training files with a part of the labels, for TOIS's claims."""

import json
from pathlib import Path

import numpy as np

from owseg.core.storage.files import write_json


def subset(train: Path, photos: float, instances: float, folder: Path) -> Path:
    """Keep these shares of the photos and of their annotations. A smaller share is in a larger."""
    if photos == instances == 1:
        return train
    content, random = json.loads(train.read_bytes()), np.random.default_rng(0)
    for key, share in (("images", photos), ("annotations", instances)):
        places = random.permutation(len(content[key]))[: round(share * len(content[key]))]
        content[key] = [content[key][i] for i in sorted(places)]
    ids = {image["id"] for image in content["images"]}
    content["annotations"] = [each for each in content["annotations"] if each["image_id"] in ids]
    path = folder / f"photos-{photos}-instances-{instances}.json"
    write_json(path, content)
    return path
