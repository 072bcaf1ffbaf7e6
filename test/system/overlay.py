"""A staged installation, seen from a private mount namespace."""

import shlex


class Overlay:
    """Wraps commands, as a Namespace does, so that they see a staged installation in /usr."""

    def __init__(self, stage, hidden=()):
        self.stage = stage
        self.mounts = [["mount", "-t", "overlay", "-o", f"lowerdir={stage}/usr:/usr", "overlay", "/usr"]]
        self.mounts += [["mount", "-t", "tmpfs", "tmpfs", str(folder)] for folder in hidden]

    def wrap(self, command):
        script = " && ".join(["cd /", *map(shlex.join, self.mounts), 'exec "$@"'])
        return ["unshare", "--mount", "sh", "-c", script, "sh", *command]
