"""The `dev` stack, from an empty cluster and back."""

from tests.harness import engine

HELLO = "import socket\ndef main():\n    return f'hello from {socket.gethostname()}'\n"


def test_a_function_answers_from_a_pod(dev):
    dev.deploy("hello", HELLO)
    answer = dev.answer("/hello")
    assert answer.removeprefix("hello from ") in [pod["metadata"]["name"] for pod in dev.workers()]


def test_a_second_preview_shows_nothing(dev):
    assert engine.changes(dev.stack) == []
