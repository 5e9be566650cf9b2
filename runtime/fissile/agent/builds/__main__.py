"""`python -m fissile.agent.builds`: the container `fetcher` of a builder pod."""

from fissile.base.signals import exit_on_sigterm

if __name__ == "__main__":
    exit_on_sigterm()
    from fissile.agent.builds.main import serve
    from fissile.agent.main import start

    start(serve)
