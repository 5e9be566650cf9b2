"""`python -m fissile.agent`: the container `fetcher` of a worker's pod."""

from fissile.base.signals import exit_on_sigterm

if __name__ == "__main__":
    exit_on_sigterm()
    from fissile.agent.main import serve, start

    start(serve)
