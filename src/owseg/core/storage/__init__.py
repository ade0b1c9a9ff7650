"""Files on disk: writing them safely, output folders, walking folders, and the Hub."""
