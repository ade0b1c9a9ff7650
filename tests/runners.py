"""A stand-in for a network, to test what a model does around it."""


class FakeRunner:
    """Finds masks in each input with `find(pixels, count)`, and notes the shape of each batch."""

    threads = 1

    def __init__(self, find, batch_size=1):
        self.find, self.batch_size, self.batches = find, batch_size, []

    def with_threads(self, threads):
        return self

    def encode(self, pixels):
        self.batches.append(pixels.shape[:3])
        return pixels

    def propose(self, encoded, count):
        return [self.find(pixels, count) for pixels in encoded]
