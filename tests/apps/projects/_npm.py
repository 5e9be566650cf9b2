import subprocess

from tests.harness import install, network


def npm(folder, *words):
    install.require("node", "npm")
    with network.outside():
        subprocess.run(["npm", *words], cwd=folder, check=True, timeout=600, stdin=subprocess.DEVNULL)


def generate(folder, package, *command):
    npm(folder, "exec", "--yes", "--package", package, "--", *command)


def lock(project):
    npm(project, "install", "--package-lock-only", "--omit-lockfile-registry-resolved")
    return project
