"""Runs a rendered pod as a local process, doing by hand what a kubelet would.

Volumes become folders, every address becomes loopback, and each port becomes a free one.
Commands, variables, settings and certificates are otherwise as the chart wrote them.
"""

import base64
import math
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

from dask.utils import parse_bytes

from tests.servers import free_port, wait_until


class Node(ExitStack):
    """Holds the pods of the release `lab`. `claim` is the folder behind any volume claim."""

    def __init__(self, folder, image, manifest, claim=None):
        super().__init__()
        self.folder, self.image, self.manifest, self.claim = folder, image, manifest, claim
        self.scheduler_port = free_port()

    def start(self, component, manifest=None):
        """Start a pod. A server has passed its startup probe when this returns."""
        pod = Pod(self, (manifest or self.manifest).pods()[component])
        self.callback(pod.kill)
        if "startupProbe" in pod.container:
            wait_until(lambda: pod.process.poll() is not None or pod.passes("startupProbe"))
            assert pod.process.poll() is None, pod.log()
        return pod

    def files(self, kind, name):
        data = self.manifest.one(kind, name)["data"]
        return {k: base64.b64decode(v).decode() if kind == "Secret" else v for k, v in data.items()}


class Pod:
    def __init__(self, node, spec):
        [self.container] = spec["containers"]
        self.folder = Path(mkdtemp(prefix=f"{self.container['name']}-", dir=node.folder))
        self.name, self.scratch = self.folder.name, self.folder / "scratch"
        self.ports = {8786: node.scheduler_port} | {n: free_port() for n in (8787, 8788, 8789)}
        self._stand_ins = {str(port): str(free) for port, free in self.ports.items()}
        self._stand_ins |= dict.fromkeys(("0.0.0.0", "lab-scheduler"), "127.0.0.1")
        self._mount(node, spec["volumes"])
        self.env = self._environment(node)
        arguments = [self._expand(each, self.env) for each in self.container["args"]]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                node.image.entrypoint + arguments,
                env=self.env,
                cwd=self.scratch,
                stdout=log,
                stderr=log,
            )

    def passes(self, probe):
        command = map(self._local, self.container[probe]["exec"]["command"])
        return subprocess.run(list(command), env=self.env, capture_output=True).returncode == 0

    def exit_code(self):
        return self.process.wait(timeout=300)

    def log(self):
        return (self.folder / "log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _mount(self, node, volumes):
        for mount in self.container["volumeMounts"]:
            self._stand_ins[mount["mountPath"]] = str(self.folder / mount["name"])
        for volume in volumes:
            folder, files = self.folder / volume["name"], {}
            if "persistentVolumeClaim" in volume:
                folder.symlink_to(node.claim)
                continue
            if "secret" in volume:
                files = node.files("Secret", volume["secret"]["secretName"])
            elif "configMap" in volume:
                files = node.files("ConfigMap", volume["configMap"]["name"])
            folder.mkdir()
            for name, text in files.items():
                (folder / name).write_text(text if "secret" in volume else self._local(text))

    def _environment(self, node):
        limits = self.container["resources"]["limits"]
        cpu = str(limits["cpu"])
        fields = {
            "metadata.name": self.name,
            "status.podIP": "127.0.0.1",
            "limits.cpu": math.ceil(float(cpu.replace("m", "e-3"))),
            "limits.memory": parse_bytes(limits["memory"]),
        }
        env = {"TMPDIR": "/tmp"} | node.image.env
        env = {name: str(self.scratch) if value == "/tmp" else value for name, value in env.items()}
        for source in self.container.get("envFrom", []):
            env |= node.files("Secret", source["secretRef"]["name"])
        for variable in self.container["env"]:
            if "value" in variable:
                env[variable["name"]] = self._expand(variable["value"], env)
            else:
                [field] = variable["valueFrom"].values()
                env[variable["name"]] = str(fields[field.get("fieldPath") or field["resource"]])
        return env

    def _expand(self, text, env):
        def value(reference):
            return env.get(reference[1], reference[0]) if reference[1] else "$"

        return re.sub(r"\$\$|\$\((\w+)\)", value, self._local(text))

    def _local(self, text):
        known = "|".join(map(re.escape, self._stand_ins))
        return re.sub(rf"(?<!\w)({known})(?!\w)", lambda found: self._stand_ins[found[0]], text)
