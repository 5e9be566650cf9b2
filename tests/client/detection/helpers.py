import json

from fissile.client.deploy.projects import examine


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def chosen(path, **declared):
    """`$ COMMAND`, or the style and the entry point."""
    project = examine(path, **declared)
    if project.command:
        assert (project.style, project.entrypoint) == ("app", "")
        return f"$ {project.command}"
    return f"{project.style or 'handler'} {project.entrypoint}".strip()
