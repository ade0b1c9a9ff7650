"""Run `owseg label --no-browser` with the fake model. The first line printed is the link."""

import signal
import sys

import owseg.app.label
from fake_model import FakeModel
from owseg.cli.main import main

if __name__ == "__main__":
    # A shell's background job would pass on that Ctrl-C is to be ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    owseg.app.label.as_model = lambda *_: FakeModel()
    main(["label", "--no-browser", *sys.argv[1:]])
