"""The chart, against a real API server."""

import base64
import re
import textwrap
from datetime import timedelta
from itertools import chain

import pytest
import trustme
import yaml
from cryptography import x509

import givdist
from tests.deploy.image import Image
from tests.deploy.kubernetes import CHART, Manifest, Namespace, api_server, helm_with, render, run
from tests.deploy.node import Node

AWKWARD = 'a "b": {c} #d $(POD_IP) $$ {{ .Release.Name }}\n- e'
MONITORING = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
NOTEBOOKS = [{"podSelector": {"matchLabels": {"app": "notebook"}}}]
ONE_ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
PLACEMENT = {
    "nodeSelector": {"pool": "compute"},
    "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ONE_ZONE]}
        }
    },
    "resources": {"limits": {"cpu": "1500m", "memory": "3Gi"}, "requests": {"cpu": 0.5}},
    "scratchSize": "50Gi",
}
OPTIONS = {
    "defaults": {},
    "image": {
        "image": {"repository": "r.example/g", "tag": "7", "pullPolicy": "Always"}
        | {"pullSecrets": ["pull"]}
    },
    "no TLS": {"tls": {"enabled": False}},
    "existing certificates": {"tls": {"existingSecret": "ours"}},
    "cert-manager": {"tls": {"days": 90, "certManager": {"enabled": True}}},
    "own issuer": {
        "tls": {"certManager": {"enabled": True, "issuerRef": {"name": "ca", "kind": "Issuer"}}}
    },
    "no policy": {"networkPolicy": {"enabled": False}},
    "peers": {"networkPolicy": {"clientsFrom": NOTEBOOKS, "dashboardFrom": MONITORING}},
    "autoscaling": {"worker": {"autoscaling": {"enabled": True, "maxReplicas": 30}}},
    "placement": {"scheduler": PLACEMENT, "worker": PLACEMENT | {"retireSeconds": 600}},
    "S3 keys": {"s3": {"existingSecret": "keys", "endpoint": "https://s3.example", "region": "x"}},
    "S3 role": {"serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:x"}}},
    "existing account": {"serviceAccount": {"existingName": "analysts"}},
    "shared volume": {
        "sharedVolume": {"existingClaim": "tables", "mountPath": "/mnt/our tables"},
        "podSecurityContext": {"runAsUser": 2000, "fsGroup": 2000, "supplementalGroups": [5]},
    },
    "job": {"job": PLACEMENT | {"args": ["fit", "s3://lab/a", "-o", "s3://lab/b"], "retries": 2}},
    "variables": {"env": {"OMP_NUM_THREADS": "2", "NOTE": AWKWARD}},
}
# An install takes seconds, so options that set different things share one.
INSTALLS = [
    ["defaults"],
    ["no TLS", "no policy", "existing account", "variables"],
    ["existing certificates", "peers", "autoscaling", "S3 role"],
    ["cert-manager", "image", "shared volume"],
    ["own issuer", "S3 keys"],
    ["placement", "job"],
]


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as path:
        admin = Namespace(path)
        # cert-manager is not installed. These let the server store its kinds, with any fields.
        for kind in ("Certificate", "Issuer"):
            admin.create(custom_kind(kind))
        admin.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield path


def custom_kind(kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.cert-manager.io"},
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture
def namespace(kubeconfig):
    return Namespace(kubeconfig)


def certificates(manifest):
    return {secret["metadata"]["name"]: secret["data"] for secret in manifest.all("Secret")}


def pod_templates(manifest):
    return [each["spec"]["template"] for each in manifest.all("Deployment")]


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def test_every_option_is_installed():
    assert set(chain(*INSTALLS)) == set(OPTIONS)


@pytest.mark.parametrize("options", INSTALLS, ids=", ".join)
def test_install_upgrade_and_uninstall_draw_no_warning(namespace, options):
    values = {key: value for name in options for key, value in OPTIONS[name].items()}
    assert len(values) == sum(len(OPTIONS[name]) for name in options)
    namespace.kubectl("create", "serviceaccount", "analysts")
    namespace.deploy("install", values)
    installed = namespace.contents()
    # Helm lets misspelt fields through, and does not create the test's pod until it is asked to.
    everything = namespace.helm("get", "manifest", "lab") + namespace.helm("get", "hooks", "lab")
    strictly = ("--dry-run=server", "--server-side", "--field-manager=helm", "--validate=strict")
    namespace.kubectl("apply", *strictly, "-f", "-", input=everything)

    namespace.deploy("upgrade", values | {"image": {"repository": "r.example/g", "tag": "next"}})
    upgraded = namespace.contents()
    assert {pod["containers"][0]["image"] for pod in upgraded.pods().values()} == {
        "r.example/g:next"
    }
    assert certificates(upgraded) == certificates(installed)
    assert len(upgraded.objects) == len(installed.objects)

    namespace.helm("uninstall", "lab")
    assert namespace.contents().objects == []


def test_the_namespace_does_notice_a_lax_pod(namespace):
    worker = Manifest(render({})).one("Deployment", "lab-worker")
    del worker["metadata"]["namespace"]
    del worker["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    assert 'violate PodSecurity "restricted' in namespace.create(worker, fails=True)


@pytest.mark.parametrize("release", ["x" * 53, "true"])
def test_any_release_name_will_do(namespace, release):
    namespace.deploy("install", OPTIONS["job"], release)
    assert set(namespace.contents(release).pods()) == {"scheduler", "worker", "job"}


def test_adding_workers_restarts_nothing_and_renewing_restarts_the_cluster(namespace):
    namespace.deploy("install", OPTIONS["job"])
    first = namespace.contents()
    assert set(certificates(first)) == {"lab-cluster-tls", "lab-client-tls"}

    namespace.deploy("upgrade", OPTIONS["job"] | {"worker": {"replicas": 5}})
    scaled = namespace.contents()
    assert scaled.one("Deployment", "lab-worker")["spec"]["replicas"] == 5
    assert pod_templates(scaled) == pod_templates(first)
    assert scaled.all("Job") == first.all("Job")
    assert certificates(scaled) == certificates(first)

    namespace.kubectl("delete", "secret", "lab-client-tls")
    namespace.helm("upgrade", "lab", CHART, "--reuse-values", "--set", "tls.days=30")
    renewed = namespace.contents()
    for old, new in zip(pod_templates(first), pod_templates(renewed), strict=True):
        assert old["metadata"]["annotations"] != new["metadata"]["annotations"]
    for name, data in certificates(renewed).items():
        assert data["ca.crt"] != certificates(first)[name]["ca.crt"]
        assert data["ca.crt"] == certificates(renewed)["lab-client-tls"]["ca.crt"]
        leaf = x509.load_pem_x509_certificate(base64.b64decode(data["tls.crt"]))
        assert leaf.not_valid_after_utc - leaf.not_valid_before_utc == timedelta(days=30)

    namespace.helm("upgrade", "lab", CHART, "--reuse-values")
    assert pod_templates(namespace.contents()) == pod_templates(renewed)


@pytest.mark.parametrize("option", ["defaults", "existing certificates", "no TLS"])
def test_the_lines_in_the_notes_connect(namespace, tmp_path, option):
    authority = trustme.CA()
    ours = authority.issue_cert("anything.example")
    pems = {"ca.crt": authority.cert_pem, "tls.crt": ours.cert_chain_pems[0]}
    pems["tls.key"] = ours.private_key_pem
    literals = [f"--from-literal={name}={pem.bytes().decode()}" for name, pem in pems.items()]
    namespace.kubectl("create", "secret", "generic", "ours", *literals)
    namespace.kubectl("label", "secret", "ours", "app.kubernetes.io/instance=lab")

    notes = namespace.deploy("install", OPTIONS[option])
    assert "port-forward 'service/lab-scheduler' 8786 8787" in notes
    assert "can run any code on the cluster" in notes
    lines = textwrap.dedent(re.search(r"In another terminal:\n\n(.*?)\n\n", notes, re.S)[1])
    with Node(tmp_path, Image(), namespace.contents()) as node:
        node.start("scheduler")
        lines = lines.replace(":8786", f":{node.scheduler_port}")
        laptop = namespace.env | {"HOME": str(tmp_path)}
        laptop["PATH"] = f"{node.image.env['PATH'].split(':')[0]}:{laptop['PATH']}"
        assert run("sh", "-ec", lines, env=laptop) == "This scheduler has no jobs.\n"


def test_the_defaults_are_locked_down():
    manifest = Manifest(render(OPTIONS["job"]))
    assert [service["spec"]["type"] for service in manifest.all("Service")] == ["ClusterIP"]
    own_pods = {"app.kubernetes.io/name": "givdist", "app.kubernetes.io/instance": "lab"}
    policy = manifest.one("NetworkPolicy", "lab-givdist")["spec"]
    assert policy["podSelector"] == {"matchLabels": own_pods}
    [rule] = policy["ingress"]
    assert rule["from"] == [{"podSelector": policy["podSelector"]}]
    assert [each["port"] for each in rule["ports"]] == [8786, 8788]
    for each in manifest.all("Pod") + [job["spec"]["template"] for job in manifest.all("Job")]:
        assert each["metadata"]["labels"].items() >= own_pods.items()

    pods = manifest.pods()
    assert set(pods) == {"scheduler", "worker", "job", "test"}
    for pod in pods.values():
        [container] = pod["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert not pod["automountServiceAccountToken"]
        assert variables(pod)["AWS_EC2_METADATA_DISABLED"] == "true"
    assert "--dashboard-address=127.0.0.1:8787" in pods["scheduler"]["containers"][0]["args"]
    assert "--dashboard-address=127.0.0.1:8789" in pods["worker"]["containers"][0]["args"]


def test_each_kind_of_peer_gets_only_its_own_ports():
    manifest = Manifest(render(OPTIONS["peers"]))
    dask, dashboard = manifest.one("NetworkPolicy", "lab-givdist")["spec"]["ingress"]
    assert dask["from"][1:] == NOTEBOOKS
    assert dashboard == {"from": MONITORING, "ports": [{"protocol": "TCP", "port": 8787}]}
    arguments = manifest.pods()["scheduler"]["containers"][0]["args"]
    assert "--dashboard-address=0.0.0.0:8787" in arguments


def test_only_the_workers_and_the_job_get_the_keys_and_the_volume():
    pods = Manifest(render(OPTIONS["job"] | OPTIONS["S3 keys"] | OPTIONS["shared volume"])).pods()
    for name, pod in pods.items():
        has_claim = any("persistentVolumeClaim" in volume for volume in pod["volumes"])
        assert has_claim == ("envFrom" in pod["containers"][0]) == (name in ("worker", "job"))


def test_the_autoscaler_owns_the_number_of_workers():
    manifest = Manifest(render(OPTIONS["autoscaling"]))
    assert "replicas" not in manifest.one("Deployment", "lab-worker")["spec"]
    scaler = manifest.one("HorizontalPodAutoscaler", "lab-worker")["spec"]
    assert (scaler["scaleTargetRef"]["name"], scaler["maxReplicas"]) == ("lab-worker", 30)


def test_cert_manager_signs_what_the_pods_mount_with_an_authority_of_their_own():
    manifest = Manifest(render(OPTIONS["cert-manager"]))
    assert manifest.all("Secret") == []
    by_secret = {each["spec"]["secretName"]: each["spec"] for each in manifest.all("Certificate")}
    for name, pod in manifest.pods().items():
        [secret] = [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each]
        leaf = by_secret[secret]
        assert leaf["duration"] == "2160h"
        assert "client auth" in leaf["usages"]
        assert ("server auth" in leaf["usages"]) == (name != "test")
        issuer = manifest.one("Issuer", leaf["issuerRef"]["name"])["spec"]
        root = by_secret[issuer["ca"]["secretName"]]
        assert root["isCA"]
        assert manifest.one("Issuer", root["issuerRef"]["name"])["spec"] == {"selfSigned": {}}


def test_a_users_text_stays_text():
    values = {"job": {"args": [AWKWARD, "", 10_000_000, 0.0001]}} | OPTIONS["variables"]
    job = Manifest(render(values)).pods()["job"]
    escaped = AWKWARD.replace("$", "$$")
    assert job["containers"][0]["args"] == ["givdist", escaped, "", "10000000", "0.0001"]
    assert (variables(job)["NOTE"], variables(job)["OMP_NUM_THREADS"]) == (escaped, "2")


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"workers": {"replicas": 3}}, "'workers' not allowed"),
        ({"worker": {"replica": 3}}, "'replica' not allowed"),
        ({"tls": {"enabled": "false"}}, "/tls/enabled"),
        ({"tls": {"certManager": {"enable": True}}}, "'enable' not allowed"),
        ({"worker": {"resources": {"limits": {"memory": "4GB"}}}}, "limits/memory"),
        ({"worker": {"resources": {"limits": {"memory": "400m"}}}}, "limits/memory"),
        ({"worker": {"resources": {"limits": {"cpu": None}}}}, "missing property 'cpu'"),
        (
            {"networkPolicy": {"dashboardFrom": [{"podSelector": {"app": "x"}}]}},
            "'app' not allowed",
        ),
        ({"podSecurityContext": {"runAsUser": 0}}, "runAsUser"),
        ({"job": {"args": "fit a -o b"}}, "/job/args"),
        ({"image": {}}, "Set image.repository"),
        ({"tls": {"existingSecret": "a", "certManager": {"enabled": True}}}, "only one of"),
        ({"tls": {"existingSecret": "a", "enabled": False}}, "need tls.enabled"),
        ({"tls": {"certManager": {"issuerRef": {"name": "a"}}}}, "needs tls.certManager.enabled"),
        ({"networkPolicy": {"enabled": False, "dashboardFrom": MONITORING}}, "need networkPolicy"),
        ({"worker": {"autoscaling": {"enabled": True, "minReplicas": 9}}}, "more than maxReplicas"),
        ({"serviceAccount": {"existingName": "a", "annotations": {"b": "c"}}}, "existing one"),
    ],
)
def test_mistaken_values_are_refused(values, complaint):
    assert complaint in render(values, fails=True)


def test_the_chart_is_clean_and_names_this_version():
    helm_with({}, "lint", "--strict")
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == givdist.__version__
