"""Taking over the folders of `predict` and `parts` from before owseg recorded its files' hashes."""

import json
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

from owseg.api.prediction.journal import Journal, whole_lines
from owseg.core.storage.files import remove_partial_files, replacing, sha256_of
from owseg.core.storage.layout import INSTANCES, OVERLAYS, PAGE, PAGE_FILES, STAGES, STORE, VIDEOS
from owseg.core.storage.output import OutputFolder
from owseg.formats.records import read_json, reading


def migrate_journal(journal: Journal) -> None:
    """Bring a journal from version 1 to 2. A kill at any point leaves it ready to try again."""
    remove_partial_files((output := journal.output).path)
    with reading(journal.folder, "its journal"):
        options = {k: v for k, v in journal.request().items() if k != "format_version"}
        lines = (line for path in journal.files() for _, line in whole_lines(path))
        masks = {hash(counts) for line in lines for counts in line["counts"]}
        for path in journal.files():
            with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(_upgraded(line)) + "\n" for _, line in whole_lines(path))
    options |= {"tolerance": 0, "track": False}  # Its polygons were exact, and it had no tracking.
    options.setdefault("tile", False)
    root = None
    if dataset := _adopt_instances(output, masks):
        options["label"] = dataset["categories"][0]["name"]
        root = dataset["info"].get("image_folder")
        journal.save_ids({image["file_name"]: image["id"] for image in dataset["images"]})
    files = _files_of_version_1(output.path, journal.folder / "exported", options["formats"])
    output.record({path.relative_to(output.path).as_posix(): sha256_of(path) for path in files})
    journal.save_request(options, root)
    (journal.folder / "exported").unlink(missing_ok=True)


def migrate_part_store(output: OutputFolder) -> None:
    """Record the store's `instances.json` as owseg's if it holds just the stored masks."""
    if (output.path / INSTANCES).is_file() and not output.has_written(INSTANCES):
        stored = map(read_json, (output.path / STORE).glob("*/??/*.json"))
        masks = {hash(counts) for parts in stored for counts in parts["counts"]}
        if masks:
            _adopt_instances(output, masks, label="part")


def _upgraded(line: dict[str, Any]) -> dict[str, Any]:
    """Version 1 appended the overlay's name to the stamp, and stored no hash."""
    overlay = os.fsdecode(unquote_to_bytes(line["page"]["links"]["overlay"]))
    stamp = line["stamp"] and " ".join(line["stamp"].split(" ")[:2])
    return line | {"picture": overlay.removeprefix(f"{OVERLAYS}/"), "stamp": stamp, "sha256": None}


def _adopt_instances(
    output: OutputFolder, masks: Container[int], label: str | None = None
) -> dict[str, Any] | None:
    """Record `instances.json` if it is unedited, and return its content without the annotations.

    It had an annotation on each line, numbered from 1, of one class, and each with a known mask.

    Args:
        masks: the hashes of the known masks' RLE counts.
        label: the name that the class must have, if that is known.
    """
    path = output.path / INSTANCES
    try:
        with path.open(encoding="utf-8") as file:
            head, tail = file.readline(), ""
            for number, line in enumerate(file, start=1):
                if line.startswith("]"):
                    tail = line
                    break
                record = json.loads(line.rstrip(",\n"))
                is_known = hash(record["segmentation"]["counts"]) in masks
                if not is_known or (record["id"], record["category_id"]) != (number, 1):
                    return None
        dataset: dict[str, Any] = json.loads(head + tail)
        (category,) = dataset["categories"]
        if not tail or label not in (None, category["name"]):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    output.record({INSTANCES: sha256_of(path)})
    return dataset


def _files_of_version_1(folder: Path, stamp: Path, formats: list[str]) -> Iterator[Path]:
    """Yield the pictures and the page, and the exported files that version 1 knew as unedited.

    It touched `stamp` after each export, which is the only evidence that it left.
    """
    for name in (PAGE, PAGE_FILES, OVERLAYS, STAGES, VIDEOS):
        yield from filter(Path.is_file, [folder / name, *(folder / name).rglob("*")])
    if stamp.exists():
        exported = stamp.stat().st_mtime_ns
        files = (path for name in formats for path in (folder / name).rglob("*") if path.is_file())
        yield from (path for path in files if path.stat().st_mtime_ns <= exported)
