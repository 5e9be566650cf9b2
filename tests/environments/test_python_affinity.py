import pytest

from fissile.environments.python.server.loading.affinity import SignalUse, signal_use


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("def main(): pass", SignalUse.NONE),
        ("import os, signal\ndef main(): os.kill(7, signal.SIGUSR1)", SignalUse.NONE),
        ("from scipy import signal\ndef main(): signal.alarm(1)", SignalUse.NONE),
        ("import signal\ndef main(:", SignalUse.NONE),
        ("import signal\nsignal.signal(signal.SIGUSR1, print)", SignalUse.MAIN_THREAD),
        ("import signal\ndef set_up(): signal.signal(signal.SIGTERM, print)", SignalUse.MAIN_THREAD),
        ("import signal\ndef set_up(number): signal.signal(number, print)", SignalUse.MAIN_THREAD),
        ("async def main(loop): loop.add_signal_handler(1, print)", SignalUse.MAIN_THREAD),
        ("import signal\ndef main(): signal.alarm(1)", SignalUse.EACH_CALL),
        ("import signal as s\nclass Limit:\n  def __enter__(self): s.setitimer(0, 1)", SignalUse.EACH_CALL),
        ("def main():\n  from signal import alarm as ring\n  ring(1)", SignalUse.EACH_CALL),
        ("from signal import *\ndef main(): signal(SIGUSR1, print)", SignalUse.EACH_CALL),
    ],
)
def test_how_code_uses_signals(source, use):
    assert signal_use(source.encode()) is use
