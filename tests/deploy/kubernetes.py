"""A real API server on loopback, and Helm. With no kubelet and no controllers, no pod starts."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import trustme
import yaml

from tests.servers import free_port, is_listening, need, running, wait_until

CHART = Path(__file__).parents[2] / "deploy" / "chart"
IMAGE = {"image": {"repository": "registry.example/givdist"}}


def run(*command, fails=False, **options):
    """Run a command. One that succeeds must do so without a warning."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    assert fails or not done.stderr, done.stderr
    return done.stderr if fails else done.stdout


def helm_with(values, *arguments, **options):
    values = json.dumps(IMAGE | values)
    return run(need("helm"), *arguments, CHART, "--values", "-", input=values, **options)


def render(values, **options):
    """What `helm template` prints for the release `lab`, or its error."""
    no_cluster = os.environ | {"KUBECONFIG": os.devnull}
    return helm_with(values, "template", "lab", env=no_cluster, **options)


class Manifest:
    def __init__(self, text):
        self.objects = [each for each in yaml.safe_load_all(text) if each]

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind, name):
        [found] = [each for each in self.all(kind) if each["metadata"]["name"] == name]
        return found

    def pods(self):
        """The spec of each kind of pod, by its container's name."""
        specs = [
            each["spec"]["template"]["spec"] for each in self.all("Deployment") + self.all("Job")
        ]
        specs += [each["spec"] for each in self.all("Pod")]
        return {spec["containers"][0]["name"]: spec for spec in specs}


class Namespace:
    """A new namespace that enforces the `restricted` level, and warns of any template below it."""

    def __init__(self, kubeconfig):
        self.name = f"team-{secrets.token_hex(4)}"
        # Both programs keep caches in the home folder.
        self.env = os.environ | {"KUBECONFIG": str(kubeconfig), "HOME": str(kubeconfig.parent)}
        labels = {f"pod-security.kubernetes.io/{how}": "restricted" for how in ("enforce", "warn")}
        metadata = {"name": self.name, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments, **options):
        flags = ("--namespace", self.name, "--warnings-as-errors")
        return run(need("kubectl"), *flags, *arguments, env=self.env, **options)

    def create(self, resource, *flags, **options):
        return self.kubectl("create", "-f", "-", *flags, input=json.dumps(resource), **options)

    def helm(self, *arguments):
        return run(need("helm"), "--namespace", self.name, *arguments, env=self.env)

    def deploy(self, verb, values, release="lab"):
        """Install or upgrade. Returns what Helm prints."""
        return helm_with(values, verb, release, "--namespace", self.name, env=self.env)

    def contents(self, release="lab"):
        """The release's objects, as the server holds them."""
        kinds = "deploy,job,svc,cm,secret,sa,netpol,hpa,certificates.cert-manager.io,issuers"
        selector = f"app.kubernetes.io/instance={release}"
        found = json.loads(self.kubectl("get", kinds, "--selector", selector, "--output", "json"))
        return Manifest(yaml.safe_dump_all(found["items"]))


@contextmanager
def api_server(folder):
    """Yields the path of an administrator's kubeconfig."""
    programs = {name: need(name) for name in ("etcd", "kube-apiserver", "kubectl", "helm")}
    etcd_port, port, token = free_port(), free_port(), secrets.token_hex(16)
    etcd, peers = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{free_port()}"
    authority = trustme.CA()
    serving = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    serving.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    serving.private_key_pem.write_to_path(folder / "tls.key")
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))

    etcd_flags = f"""--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    server_flags = f"""--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --service-cluster-ip-range=10.96.0.0/16 --tls-cert-file=tls.crt
        --tls-private-key-file=tls.key --token-auth-file=tokens --authorization-mode=RBAC
        --service-account-issuer=test --service-account-key-file=tls.key
        --service-account-signing-key-file=tls.key"""
    ready = [programs["kubectl"], "--kubeconfig", kubeconfig, "get", "--raw", "/readyz"]
    with (
        running(programs["etcd"], *etcd_flags.split(), cwd=folder),
        running(programs["kube-apiserver"], *server_flags.split(), cwd=folder),
    ):
        wait_until(lambda: is_listening(port))
        wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
        yield kubeconfig
