"""The Kubernetes manifests and the Dockerfile, as far as they can be tried without a cluster."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from generated import write_job
from harness import CHECKOUT, ENDLESS, steps, wait_for
from spread import variables
from stored import stored_status

DEPLOY = CHECKOUT / "launch/deploy"
RELEASE = "1.33"  # The first in which all that the Job uses is stable.
SECRET = os.urandom(32).hex()


@pytest.fixture
def manifests():
    """By kind and name."""
    files = (yaml.safe_load_all(path.read_text()) for path in (DEPLOY / "kubernetes").iterdir())
    return {(each["kind"], each["metadata"]["name"]): each for file in files for each in file}


def pod_of(manifests):
    return manifests["Job", "oarlock"]["spec"]["template"]["spec"]


def options_of(manifests):
    return dict(word.partition("=")[::2] for word in pod_of(manifests)["containers"][0]["args"])


def test_the_manifests_fit_the_schema(manifests):
    assert {kind for kind, _ in manifests} == {"Job", "Deployment", "Service", "Secret"}
    for manifest in manifests.values():
        assert kubernetes_validate.validate(manifest, RELEASE, strict=True) == RELEASE


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("subdomain:", "subDomain:", "subDomain"),
        ("completions: 6", "completions: six", "six"),
        ("mountPath: /scratch", "readOnly: false", "mountPath"),
    ],
)
def test_a_broken_manifest_does_not(right, wrong, named):
    broken = yaml.safe_load((DEPLOY / "kubernetes/job.yaml").read_text().replace(right, wrong))
    with pytest.raises(kubernetes_validate.ValidationError) as caught:
        kubernetes_validate.validate(broken, RELEASE, strict=True)
    assert named in caught.value.message


def test_the_manifests_fit_each_other(manifests):
    job, service, pod = (
        manifests["Job", "oarlock"]["spec"],
        manifests["Service", "oarlock"]["spec"],
        pod_of(manifests),
    )
    options = options_of(manifests)
    count = int(options["--servers"]) + int(options["--workers"])
    assert (job["completionMode"], job["completions"], job["parallelism"]) == (
        "Indexed",
        count,
        count,
    )
    assert (
        pod["restartPolicy"] == "Never"
    )  # The API server demands it beside a limit for each index.
    assert (service["clusterIP"], pod["subdomain"]) == ("None", "oarlock")
    assert service["selector"].items() <= job["template"]["metadata"]["labels"].items()
    port = service["ports"][0]["port"]
    assert options["--coordinator"] == f"oarlock-0.oarlock:{port}"
    for each in (pod, manifests["Deployment", "oarlock-serve"]["spec"]["template"]["spec"]):
        scratch, secret = each["volumes"]
        assert "emptyDir" in scratch and ("Secret", secret["secret"]["secretName"]) in manifests
        assert secret["secret"]["defaultMode"] & 0o040 and "fsGroup" in each["securityContext"]
        store = each["containers"][0]["envFrom"][0]["secretRef"]["name"]
        assert "PROJECT" in manifests["Secret", store]["stringData"]


def test_a_pod_is_replaced_without_a_word_from_its_host(manifests):
    """kubernetes_check.py shows it with Kubernetes's own controllers."""
    job = manifests["Job", "oarlock"]["spec"]
    assert job["podReplacementPolicy"] == "TerminatingOrFailed"
    assert "podFailurePolicy" not in job


def test_the_secret_as_committed_is_no_key(oarlock, tmp_path, job, manifests):
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text(manifests["Secret", "oarlock-key"]["stringData"]["key"])
    assert "fewer than" in oarlock.refused("train", job, "--out", "run", "--key-file", "key")


def start_pod(oarlock, host, pod, manifests, project, *more, **added):
    """Runs the pod's container as process 1 of the host, whose disk stands in for the volumes."""
    (container,) = pod["containers"]
    disk = oarlock.folder / "disk"
    folders = {mount["mountPath"]: str(disk) for mount in container["volumeMounts"]}
    secret = pod["volumes"][1]["secret"]
    for name in manifests["Secret", secret["secretName"]]["stringData"]:
        mode = f"--mode={secret['defaultMode']:o}"
        host.run("install", mode, "/dev/stdin", disk / name, input=SECRET, text=True)

    def local(word):
        word = word.replace("$(PROJECT)/", project)
        return re.sub("|".join(folders), lambda path: folders[path[0]], word)

    words = [local(word) for word in container["args"] if not word.startswith("--threads")]
    own = {each["name"]: local(each["value"]) for each in container["env"]}
    alone = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    under = (*host.inside, *variables(**own, **added), *alone)
    return oarlock.start(*words, "--threads=1", *more, under=under)


@pytest.mark.slow
def test_the_pods_train_through_evictions_and_serve_without_a_shared_disk(
    oarlock, tmp_path, network, manifests, bucket, private_hosts
):
    job = write_job(tmp_path, {"publish.to": "published", "publish.every_seconds": 1})
    for name in ("job.toml", "train.csv"):
        bucket.put(name, tmp_path / name)
    count = manifests["Job", "oarlock"]["spec"]["completions"]
    hosts = [private_hosts.host(f"oarlock-{i}") for i in range(count)]
    network.name(hosts[0], options_of(manifests)["--coordinator"].partition(":")[0])

    saved = 0
    for evicted in (4, 0):
        pods = [
            start_pod(
                oarlock,
                host,
                pod_of(manifests),
                manifests,
                bucket / "",
                *steps(ENDLESS),
                JOB_COMPLETION_INDEX=index,
            )
            for index, host in enumerate(hosts)
        ]
        wait_for(lambda s=saved: stored_status(bucket / "run").get("step", 0) > s, "training")
        assert (f"resuming from step {saved} " in pods[0].stderr) == (saved > 0)
        pid = pods[evicted].pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)
        for each in pods:
            assert each.wait() == 128 + signal.SIGTERM, each.stderr
        saved = bucket.checkpoints("run")[-1]
    expected = oarlock.trained(job, "--threads", 1, *steps(saved))
    assert oarlock.export(bucket / "run", "--last") == expected

    pod = manifests["Deployment", "oarlock-serve"]["spec"]["template"]["spec"]
    serving = start_pod(oarlock, hosts[1], pod, manifests, bucket / "")
    wait_for(lambda: "listening at" in serving.stderr or serving.process.poll(), "the server")
    (container,) = pod["containers"]
    address = f"http://{hosts[1].addresses[0]}:{container['ports'][0]['containerPort']}"
    ask = ("curl", "--fail", "--silent", "--show-error", "--output", "reply")
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        hosts[2].run(*ask, address + container[probe]["httpGet"]["path"])
    row = json.dumps({"rows": [{"price": 1, "age": 2, "city": "a", "item": "42"}]})
    hosts[2].run(*ask, "--oauth2-bearer", SECRET, "--json", row, address + "/predict")
    assert json.loads((tmp_path / "reply").read_text())["step"] == saved


def test_the_image_fits_the_source_and_the_job(manifests):
    text = (DEPLOY / "Dockerfile").read_text()
    (script,) = re.findall(r"^RUN (scripts/\S+)$", text, re.MULTILINE)
    assert os.access(CHECKOUT / script, os.X_OK)
    assert "folder=${folder:-dist}" in (CHECKOUT / script).read_text()
    assert "/dist/oarlock-*.whl)[parquet]" in text
    assert json.loads(re.findall(r"^ENTRYPOINT (.*)$", text, re.MULTILINE)[0]) == ["oarlock"]
    assert f"\nUSER {pod_of(manifests)['securityContext']['runAsUser']}\n" in text


def test_the_image_is_built_from_all_the_source_and_no_run():
    ignored = (CHECKOUT / ".dockerignore").read_text().split()
    assert {"build", "runs", "dist"} <= set(ignored)  # Runs hold keys.
    patterns = [f":(glob){pattern}{below}" for pattern in ignored for below in ("", "/**")]
    listed = subprocess.run(["git", "ls-files", *patterns], cwd=CHECKOUT, capture_output=True)
    assert (listed.returncode, listed.stdout) == (0, b"")
