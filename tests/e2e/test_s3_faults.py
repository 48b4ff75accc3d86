"""S3's credentials, refusals and failures, and a job across hosts that share only the store."""

import json
import os
import random
import signal
import threading
import time
from urllib.parse import parse_qs

import pytest
from generated import HEADER, IDS, table, write_csv, write_job
from harness import ENDLESS, LOCAL, cluster, only_error, overrides, steps, wait_for
from logs import log, write_log_job
from running import PATIENT, nodes, server
from spread import srun
from stored import StoredRun, csv_bytes, stored_status

# By default it outlasts a lease.
OUTAGE = int(os.environ.get("OARLOCK_OUTAGE_SECONDS", 18))


def error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>Quoted: hunter2</Message></Error>".encode()


def test_what_is_wrong_is_named_at_the_start(oarlock, job, bucket, proxy, monkeypatch):
    def refusal(run=bucket / "run", **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return oarlock.refused("train", job, "--out", run)

    assert "has no bucket 'absent'" in refusal("s3://absent/run").replace('"', "'")
    assert "names no bucket" in refusal("s3://")
    wrong = refusal(AWS_SECRET_ACCESS_KEY="not-the-secret")
    assert "the secret key is wrong" in wrong and "not-the-secret" not in wrong
    assert "access key is not known" in refusal(AWS_ACCESS_KEY_ID="nobody")
    assert "no credentials" in refusal(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    assert "only one of" in refusal(AWS_SECRET_ACCESS_KEY="")
    assert "AWS_PROFILE" in refusal(AWS_PROFILE="absent")
    assert "AWS_ENDPOINT_URL" in refusal(AWS_ENDPOINT_URL="127.0.0.1")
    proxy.rule = lambda request: "unconditional"
    assert "no conditional writes" in refusal()
    proxy.rule = lambda request: error(403, "AccessDenied") if request.command == "PUT" else None
    denied = refusal()
    assert "access is denied" in denied and "hunter2" not in denied
    assert not bucket.names()
    assert "absent" not in str(bucket.store.client.list_buckets()["Buckets"])


def test_a_checkpoint_that_is_refused_for_now_is_not_taken_for_damaged(oarlock, job, bucket, proxy):
    oarlock.train(job, bucket / "run", *overrides({"checkpoint.every_steps": 6}))
    saved = bucket.names("run/checkpoints/")
    denied = error(403, "AccessDenied")
    proxy.rule = lambda request: denied if "18/shard" in request.path else None
    words = ("train", job, "--out", bucket / "run", "--resume", *steps(30))
    assert "access is denied" in oarlock.refused(*words)
    assert bucket.names("run/checkpoints/") == saved


def damage(bucket, step):
    part = f"run/checkpoints/step-{step:09}/shard-0.safetensors"
    sound = bucket.get(part)
    bucket.put(part, sound[:-1] + bytes([sound[-1] ^ 1]))


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)], ids=["local", "2x2"])
@pytest.mark.parametrize("length", [18, 30], ids=["finished", "longer"])
def test_a_resume_passes_over_damaged_values(oarlock, job, bucket, layout, length):
    oarlock.train(job, bucket / "run", *overrides({"checkpoint.every_steps": 6}), *layout)
    damage(bucket, 18)
    resumed = oarlock.run(
        "train", job, "--out", bucket / "run", "--resume", *steps(length), *layout
    )
    assert "checksum does not match; using the checkpoint before it, of step 12" in resumed.stderr
    assert oarlock.export(bucket / "run") == oarlock.trained(job, *steps(length))


def test_a_resume_that_goes_back_to_step_0_keeps_its_vectors(oarlock, tmp_path, bucket):
    write_csv(tmp_path / "vectors.csv", [[word, 1, 2, 3, 4, 5] for word in IDS], list("wabcde"))
    job = write_job(tmp_path, {"tables.item.init": "vectors.csv"})
    oarlock.train(job, bucket / "run", *steps(5))
    damage(bucket, 5)
    oarlock.train(job, bucket / "run", "--resume", *steps(9))
    assert oarlock.export(bucket / "run") == oarlock.trained(job, *steps(9))


def test_a_run_whose_only_checkpoint_is_damaged_does_not_begin_again(oarlock, tmp_path, bucket):
    keys = {"data.valid_fraction": 0.2, "train.eval_every_steps": 5, "checkpoint.keep": 1}
    job = write_job(tmp_path, keys)
    oarlock.train(job, bucket / "run", *steps(10))
    damage(bucket, 10)
    bucket.remove("run/metrics.jsonl")
    failed = oarlock.run("train", job, "--out", bucket / "run", "--resume", *steps(20), expect=1)
    assert "there is no earlier checkpoint" in only_error(failed.stderr)
    assert list(bucket.checkpoints("run")) == [10]


def test_a_resume_fetches_its_checkpoint_once(oarlock, tmp_path, bucket, proxy):
    job = write_job(tmp_path, {"model.hidden": [700, 700]})
    oarlock.train(job, bucket / "run", *steps(2))
    size = len(bucket.get("run/checkpoints/step-000000002/shard-0.safetensors"))
    ranges = []

    def note(request):
        if request.command == "GET" and "step-000000002/shard" in request.path:
            ranges.append(request.headers["Range"].removeprefix("bytes=").split("-"))

    proxy.rule = note
    oarlock.train(job, bucket / "run", "--resume", *steps(4), *cluster(1, 1))
    assert size <= sum(int(last) + 1 - int(first) for first, last in ranges) < 1.3 * size


def test_a_wait_for_a_silent_store_is_announced_and_ends_with_a_signal(oarlock, job, proxy, bucket):
    over = threading.Event()
    proxy.rule = lambda request: over.wait() and "cut"
    process = oarlock.start("train", job, "--out", bucket / "run")
    wait_for(lambda: "there is no answer" in process.stderr, "a warning")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    over.set()


@pytest.mark.parametrize("source", ["profile", "process", "web identity", "role"])
def test_credentials_come_as_for_aws_s_own_tools(
    oarlock, job, tmp_path, bucket, proxy, monkeypatch, source
):
    store, asked = bucket.store, []
    given = {"AccessKeyId": store.key, "SecretAccessKey": store.secret}

    def token_service(request):
        if request.path != "/":
            return None
        asked.append(parse_qs(request.body.decode()) | {"by": request.headers["Authorization"]})
        fields = given | {"Expiration": "2099-01-01T00:00:00Z"}
        return 200, (
            "<R>" + "".join(f"<{k}>{v}</{k}>" for k, v in fields.items()) + "</R>"
        ).encode()

    proxy.rule = token_service
    (tmp_path / "given").write_text(json.dumps(given | {"Version": 1}))
    (tmp_path / "token").write_text("header.claims.signature\n")
    (tmp_path / "credentials").write_text(
        f"\ufeff[profile]\r\n# A comment\r\naws_access_key_id={store.key}\r\n"
        f"aws_secret_access_key = {store.secret}\r\n"
    )
    (tmp_path / "config").write_text(
        "[profile process]\ncredential_process = cat given\nregion = eu-north-1\n"
        "[profile role]\nrole_arn = arn:aws:iam::1:role/r\nsource_profile = profile\n"
    )
    chosen = {"AWS_PROFILE": source}
    if source == "web identity":
        chosen = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "arn:aws:iam::1:role/r"}
    files = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    for name, value in (chosen | files).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    said = oarlock.run("train", job, "--out", bucket / "run", *cluster(1, 1)).stderr.encode()
    assert bucket.checkpoints("run")
    for text in (said, *(bucket.get(name) for name in bucket.names())):
        assert store.secret.encode() not in text and b"header.claims" not in text
    signed = [headers for _, path, headers in proxy.seen if path != "/"]
    assert all(headers["x-amz-content-sha256"] for headers in signed)  # AWS insists on it.
    assert ("/eu-north-1/s3/" in signed[0]["Authorization"]) == (source == "process")
    if source == "web identity":
        assert (asked[0]["WebIdentityToken"], asked[0]["by"]) == (["header.claims.signature"], None)
    if source == "role":
        assert asked[0]["Action"] == ["AssumeRole"] and "/sts/aws4_request" in asked[0]["by"]


def test_throttling_and_broken_transfers_change_no_bit(oarlock, tmp_path, bucket, proxy):
    job = write_log_job(tmp_path, log(2000), {"checkpoint.every_steps": 8})
    data = overrides({"data.train": bucket.put("day1.csv", tmp_path / "day1.csv")})
    chooser = random.Random(1)
    faults = [error(503, "SlowDown"), error(500, "InternalError"), "cut", "lost", "half"]
    proxy.rule = lambda request: chooser.choice(faults) if chooser.random() < 0.2 else None
    oarlock.train(job, bucket / "run", *data, *cluster(1, 2), *steps(20))
    oarlock.train(job, bucket / "run", "--resume", *cluster(1, 3), *steps(40))
    assert oarlock.export(bucket / "run") == oarlock.trained(job, *steps(40))
    assert not bucket.uploads()


@pytest.mark.parametrize("copies", [1, 100], ids=["one request", "several"])
def test_an_object_that_changes_while_it_is_read_is_refused(oarlock, job, bucket, proxy, copies):
    def write():
        return bucket.put("rows.csv", csv_bytes(table(seed=len(proxy.seen)) * copies, HEADER))

    def replace(request):
        if request.path.endswith("rows.csv") and (copies == 1 or request.headers["If-Match"]):
            write()

    data = overrides({"data.train": write()})
    proxy.rule = replace
    assert "changed while it was read" in oarlock.refused("train", job, "--out", "run", *data)


@pytest.mark.slow
def test_an_outage_loses_no_training(oarlock, job, bucket, proxy):
    often = PATIENT | {"checkpoint.every_seconds": 1}
    running = StoredRun(oarlock, job, bucket / "run", *cluster(2, 2), settings=often)
    before = running.advances()
    proxy.rule = lambda request: "cut"
    time.sleep(OUTAGE)
    saved = bucket.checkpoints("run")[-1:]
    proxy.rule = lambda request: None
    wait_for(lambda: bucket.checkpoints("run")[-1:] > saved, "a checkpoint")
    assert running.advances()["generation"] == before["generation"]
    assert "trying again" in running.log
    running.assert_undisturbed()


def test_an_outage_past_the_deadline_ends_the_job_and_names_the_store(oarlock, job, bucket, proxy):
    keys = PATIENT | {"checkpoint.every_steps": 50, "cluster.stall_seconds": 5}
    running = StoredRun(oarlock, job, bucket / "run", settings=keys)
    wait_for(lambda: bucket.checkpoints("run"), "a checkpoint")
    proxy.rule = lambda request: error(503, "ServiceUnavailable")
    message = running.failure()
    assert "s3://" in message and "status 503" in message
    proxy.rule = lambda request: None
    length = steps(bucket.checkpoints("run")[-1] + 7)
    oarlock.train(job, running.run, "--resume", *length)
    assert oarlock.export(running.run) == oarlock.trained(job, *length)


def test_a_paused_coordinator_gives_way_to_its_successor(oarlock, job, bucket):
    first = StoredRun(oarlock, job, bucket / "run", settings={"checkpoint.every_steps": 100})
    wait_for(lambda: bucket.checkpoints("run"), "a checkpoint")
    os.kill(first.process.pid, signal.SIGSTOP)
    bucket.put("run/lock", b"released\n")  # Otherwise it lapses after 15 s.
    second = StoredRun(oarlock, job, bucket / "run", "--resume", settings={"checkpoint.keep": 99})
    os.kill(first.process.pid, signal.SIGCONT)
    assert first.process.wait() == 1
    assert only_error(first.log)
    second.advances()
    second.assert_undisturbed()


@pytest.mark.slow
def test_hosts_with_private_disks_survive_the_loss_of_any_one(
    oarlock, tmp_path, bucket, network, private_hosts
):
    keys = {"checkpoint.every_steps": 100, "cluster.heartbeat_seconds": 4}
    job = write_log_job(tmp_path, log(2000), keys)
    bucket.put("day1.csv", tmp_path / "day1.csv")
    run = bucket / "run"
    words = ("node", bucket.put("job.toml", job), "--out", run, "--json", "--threads", 1)
    words += ("--servers", 2, "--resume", *steps(ENDLESS))

    def start(names):
        hosts = [private_hosts.host(name) for name in names]
        places = [(*host.inside, *srun(i, len(hosts))) for i, host in enumerate(hosts)]
        return hosts, [oarlock.start(*words, under=place) for place in places]

    def trains(tasks, condition):
        def reached():
            assert tasks[0].process.poll() is None, tasks[0].stderr
            status = stored_status(run)
            return (
                status.get("state") == "running"
                and status["settled"]
                and condition(status)
                and status
            )

        return wait_for(reached, "training")

    hosts, tasks = start("abcd")
    status = trains(tasks, lambda status: bucket.checkpoints("run"))
    assert {node["host"] for node in status["nodes"]} == set("abcd")
    network.cut(hosts[1])
    tasks[1].close()
    trains(tasks, lambda now: nodes(now)[server(1)]["host"] != "b" and now["step"] > status["step"])

    # The coordinator's host goes too. New hosts take over, with nothing of the old ones' disks.
    network.cut(hosts[0])
    tasks[0].close()
    for task in tasks[2:]:
        assert task.wait() == 1 and "has gone" in only_error(task.stderr)
    saved = bucket.checkpoints("run")[-1]
    hosts, tasks = start("efg")
    trains(tasks, lambda now: now["nodes"][0]["host"] == "e" and now["step"] > saved)
    assert f"resuming from step {saved} " in tasks[0].stderr
    step = oarlock.stop(tasks[0])
    assert oarlock.export(run) == oarlock.trained(job, "--threads", 1, *steps(step))
    assert not list(private_hosts.disk.iterdir())
