from tests.serving.later import Streams, WholeSources


class TestEmbedded(WholeSources, Streams):
    pass
