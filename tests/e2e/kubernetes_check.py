"""The manifests before Kubernetes's own API server and controllers, which `scripts/test versions`
puts on the PATH. No kubelet runs: the tests report each pod's state in its place."""

import json
import os
import subprocess
import time

import pytest
from harness import CHECKOUT, Background, wait_for

MANIFESTS = CHECKOUT / "launch/deploy/kubernetes"
INDEX = "batch.kubernetes.io/job-completion-index"
CONTROLLERS = (
    "deployment",
    "job",
    "node-lifecycle",
    "replicaset",
    "serviceaccount",
    "taint-eviction",
)


class ControlPlane:
    """It listens only within `host`, a network namespace, so its ports can be the usual ones."""

    def __init__(self, host, folder):
        self._host, self._folder, self._daemons = host, folder, []

    def start(self):
        token = os.urandom(16).hex()
        (self._folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        self._host.run("openssl", "genrsa", "-out", "accounts.key", 2048, capture_output=True)
        self._start("etcd")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens",
            "--service-account-issuer=oarlock",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        wait_for((self._folder / "certificates/apiserver.crt").exists, "the API server's key")
        trust = "--certificate-authority=certificates/apiserver.crt"
        self.kubectl("config", "set-cluster", "own", "--server=https://127.0.0.1:6443", trust)
        self.kubectl("config", "set-credentials", "admin", f"--token={token}")
        self.kubectl("config", "set-context", "own", "--cluster=own", "--user=admin")
        self.kubectl("config", "use-context", "own")
        self.until(lambda: self.kubectl("get", "--raw=/readyz", check=False), "the API server")
        self._start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--node-monitor-grace-period=1h",  # Nothing sends the hosts' heartbeats.
            "--controllers=" + ",".join(f"{name}-controller" for name in CONTROLLERS),
        )
        self.until(lambda: self.get("serviceaccounts")["items"], "the controllers")

    def _start(self, daemon, *arguments):
        self._daemons.append(
            Background([*self._host.enter, daemon, *arguments], self._folder, daemon)
        )

    def until(self, condition, what):
        def reached():
            for daemon in self._daemons:
                assert daemon.process.poll() is None, daemon.stderr
            return time.sleep(0.5) or condition()

        return wait_for(reached, what)

    def kubectl(self, *words, check=True, text=None):
        command = [*self._host.enter, "kubectl", "--kubeconfig=kubeconfig", *words]
        home = os.environ | {"HOME": str(self._folder)}
        done = subprocess.run(command, input=text, capture_output=True, text=True, env=home)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def create(self, kind, name, **fields):
        described = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "--filename=-", text=json.dumps(described))

    def report(self, pod, phase):
        status = json.dumps({"status": {"phase": phase}})
        self.kubectl("patch", "pod", pod, "--subresource=status", f"--patch={status}")

    def pods(self):
        """The names of the Job's pods that are neither over nor being ended, by their index."""
        return {
            int(pod["metadata"]["labels"][INDEX]): pod["metadata"]["name"]
            for pod in self.get("pods", f"--selector={INDEX}")["items"]
            if pod["status"]["phase"] in ("Pending", "Running")
            and "deletionTimestamp" not in pod["metadata"]
        }

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.close()


@pytest.fixture
def kubernetes(network, tmp_path):
    plane = ControlPlane(network.switch, tmp_path)
    try:
        plane.start()
        plane.kubectl("create", "--validate=strict", f"--filename={MANIFESTS}")
        yield plane
    finally:
        plane.close()


def test_the_job_outlasts_an_eviction_and_an_unreachable_host(kubernetes):
    count = kubernetes.get("job", "oarlock")["spec"]["completions"]

    def pods_without(gone):
        def complete():
            pods = kubernetes.pods()
            return len(pods) == count and not set(pods.values()) & set(gone) and pods

        return kubernetes.until(complete, "a pod for each index")

    evicted = pods_without([]).values()
    for pod in evicted:
        kubernetes.report(pod, "Failed")  # All stop at a checkpoint, with status 143.
    pods = pods_without(evicted)

    # With no sound host at all, Kubernetes would blame its own network, and evict nothing.
    for name, ready in {"sound": "True", "lost": "Unknown"}.items():
        kubernetes.create("Node", name, status={"conditions": [{"type": "Ready", "status": ready}]})
    kubernetes.create("Binding", pods[3], target={"kind": "Node", "name": "lost"})
    for pod in pods.values():
        kubernetes.report(pod, "Running")
    kubernetes.until(lambda: 3 not in kubernetes.pods(), "the pod's eviction")
    assert pods_without([pods[3]]) | {3: pods[3]} == pods
    assert kubernetes.get("pod", pods[3])["status"]["phase"] == "Running"

    # The replacement may find no host before the run is over.
    kubernetes.report(pods[0], "Succeeded")
    kubernetes.kubectl("wait", "job/oarlock", "--for=condition=SuccessCriteriaMet")


def test_the_deployment_keeps_its_scoring_pods_apart_from_the_jobs(kubernetes):
    def behind(service):
        labels = kubernetes.get("service", service)["spec"]["selector"]
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        found = kubernetes.get("pods", f"--selector={selector}")["items"]
        return {pod["metadata"]["name"] for pod in found}

    count = kubernetes.get("deployment", "oarlock-serve")["spec"]["replicas"]
    kubernetes.until(lambda: len(behind("oarlock-serve")) == count, "the scoring pods")
    lost = behind("oarlock-serve").pop()
    kubernetes.kubectl("delete", "pod", lost)
    kubernetes.until(lambda: len(behind("oarlock-serve") - {lost}) == count, "a replacement")
    assert behind("oarlock") and not behind("oarlock") & behind("oarlock-serve")
