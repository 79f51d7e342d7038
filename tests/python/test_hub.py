"""Downloads, against a mock of the hub."""

import configparser
import hashlib
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import onnx
import pytest
from checkpoint_files import sharded
from harness import BUILD, brazen, run_tensors
from mock_hub import MockHub
from safetensors.torch import load_file
from small_models import CASES

ID, WEIGHTS = "brazen-tests/small", "model.safetensors"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return CASES["resnet"].write(tmp_path_factory.mktemp("model"))[0]


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub = MockHub(files | {"pytorch_model.bin": b"unwanted", "README.md": b"unwanted"})
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.urls["hub"] + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    hub.cache = tmp_path / "home" / "hub"
    hub.folder = hub.cache / "models--brazen-tests--small"
    yield hub
    hub.close()


def inspect(model=ID, status=0, **variables):
    options = "--json", "--device", "cpu", "--size", "32x32"
    return brazen("inspect", model, *options, status=status, env=variables)


def labels(*arguments, **variables):
    return "".join(json.loads(inspect(*arguments, **variables).stdout)["annotations"]["labels"])


def stored(hub):
    return (hub.folder / "snapshots" / hub.commit / WEIGHTS).read_bytes()


def python_client(hub, name, **options):
    endpoint = hub.urls["hub"]
    return huggingface_hub.hf_hub_download(
        ID, name, cache_dir=hub.cache, endpoint=endpoint, **options
    )


def test_a_model_is_fetched_once_and_the_python_client_finds_it(hub):
    assert labels() == labels() == "abcdefg"
    assert hub.downloads() == [0]
    for name in WEIGHTS, "config.json":
        with open(python_client(hub, name, local_files_only=True), "rb") as file:
            assert file.read() == hub.files[name]
    assert not huggingface_hub.scan_cache_dir(hub.cache).warnings


def test_what_the_python_client_fetched_is_used_offline(hub):
    assert "HF_HUB_OFFLINE" in inspect(status=2, HF_HUB_OFFLINE="Yes").stderr
    assert not hub.log
    for name in WEIGHTS, "config.json":
        python_client(hub, name, token=False)
    hub.log.clear()
    elsewhere = {"HF_HOME": "nowhere", "HF_HUB_CACHE": str(hub.cache)}
    assert labels(TRANSFORMERS_OFFLINE="1", **elsewhere) == "abcdefg"
    assert not hub.log


def test_the_cached_copy_serves_when_the_hub_is_down(hub):
    inspect()
    hub.faults["listing"] = [{"code": 503}]
    assert "using the cached copy" in inspect().stderr
    hub.close()
    assert "using the cached copy" in inspect().stderr
    assert "cannot reach the hub" in inspect("brazen-tests/other", status=3).stderr


def test_a_new_commit_fetches_only_what_changed_and_counts_once_it_is_whole(hub):
    inspect()
    hub.commit = "b" * 40
    hub.files["config.json"] = hub.files["config.json"].replace(b'"0": "a"', b'"0": "z"')
    hub.faults["file"] = [{}] * 4 + [{"code": 404}]
    assert WEIGHTS in inspect(status=2).stderr
    assert labels(HF_HUB_OFFLINE="1") == "abcdefg"
    assert labels() == labels(HF_HUB_OFFLINE="1") == "zbcdefg"
    assert labels(f"{ID}@{'a' * 40}", HF_HUB_OFFLINE="1") == "abcdefg"
    assert hub.downloads() == [0]


def test_shards_are_fetched(hub, folder, tmp_path):
    (tmp_path / "shards").mkdir()
    sharded(load_file(folder / WEIGHTS), tmp_path / "shards" / f"{WEIGHTS}.index.json")
    del hub.files[WEIGHTS]
    hub.files |= {path.name: path.read_bytes() for path in (tmp_path / "shards").iterdir()}
    assert labels() == "abcdefg"
    assert hub.downloads() == [0, 0, 0]


def test_an_id_may_name_a_space_a_file_and_a_revision(hub):
    weights, config = hub.files[WEIGHTS], hub.files["config.json"]
    hub.files = {"run 1/é.safetensors": weights, "run 1/config.json": config, "other.pth": b"?"}
    assert "several files" in inspect(status=2).stderr
    model = f"spaces/{ID}/run 1/é.safetensors@refs/pr/1"
    assert labels(model) == labels(model, HF_HUB_OFFLINE="1") == "abcdefg"
    assert hub.log[1].path == f"/api/spaces/{ID}/revision/refs/pr/1"
    assert (hub.cache / "spaces--brazen-tests--small" / "refs" / "refs" / "pr" / "1").exists()


@pytest.mark.parametrize(
    "uri",
    [
        f"hf://models/{ID}",
        f"hf://{ID}@main/{WEIGHTS}",
        f"hf://datasets/{ID}@refs/pr/12/{WEIGHTS}",
        f"hf://spaces/{ID}@topic%2Fone/",
    ],
)
def test_a_uri_means_what_it_does_to_the_python_client(hub, uri):
    meant = huggingface_hub.utils.parse_hf_uri(uri)
    assert labels(uri) == "abcdefg"
    assert hub.log[0].path == f"/api/{meant.type}s/{meant.id}/revision/{meant.revision or 'main'}"
    python_client(
        hub, WEIGHTS, repo_type=meant.type, revision=meant.revision, local_files_only=True
    )


def test_an_unknown_type_is_refused_before_its_weights_download(hub):
    hub.files["config.json"] = b'{"model_type": "swin"}'
    said = inspect(status=2).stderr
    assert "'swin'" in said and "brazen.build" in said
    assert not hub.downloads()


def test_an_onnx_file_brings_its_data_and_opens_from_the_shared_store(hub, tmp_path):
    text = '<ir_version: 9, opset_import: ["": 17]> g(float[4] x) => (float[4] y) { y = Add(x, w) }'
    model, weights = onnx.parser.parse_model(text), np.arange(4, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.pb", size_threshold=0)
    hub.files = {"onnx/model.onnx": (tmp_path / "m.onnx").read_bytes(), "onnx/other.pb": b"?"}
    hub.files["onnx/w.pb"] = (tmp_path / "w.pb").read_bytes()

    def result():
        return run_tensors(ID, {"x": weights}, tmp_path / "run", "--device", "cpu")["y"].tolist()

    assert result() == [0, 2, 4, 6]
    assert len(hub.downloads()) == 2
    for blob in list((hub.folder / "blobs").iterdir()):  # where Xet downloads are put
        (shared := hub.cache / "blobs" / blob.name[:2] / blob.name).parent.mkdir(parents=True)
        blob.rename(shared)
        blob.symlink_to(os.path.relpath(shared, blob.parent))
    assert result() == [0, 2, 4, 6]
    data = hub.folder / "blobs" / hashlib.sha256(hub.files["onnx/w.pb"]).hexdigest()
    data.unlink()
    data.symlink_to(tmp_path / "w.pb")
    assert "leads out of the model's folder" in brazen("inspect", ID, status=2).stderr


def test_an_endpoint_may_redirect_to_the_hub_and_its_token_stays_behind(hub):
    hub.faults["content"] = [{"send": 1000}]
    assert labels(HF_ENDPOINT=hub.urls["front"], HF_TOKEN="secret") == "abcdefg"
    assert {request.host for request in hub.log if request.token} == {"front"}
    assert hub.downloads() == [0, 1000]
    assert stored(hub) == hub.files[WEIGHTS]


def test_a_redirect_to_a_file_here_is_not_followed(hub, folder):
    hub.faults["listing"] = [
        {"code": 302, "headers": {"Location": (folder / "config.json").as_uri()}}
    ]
    assert "scheme 'file'" in inspect(status=3).stderr


def log_in(hub, seconds_left):
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_text("old")
    logins = configparser.ConfigParser()
    logins["another"] = {"hf_token": "other"}
    expiry = int(time.time()) + seconds_left
    logins["browser"] = {"hf_token": "old", "refresh_token": "a+b&c", "expires_at": expiry}
    logins["last"] = {"hf_token": "final"}
    with open(hub.cache.parent / "stored_tokens", "w") as file:
        logins.write(file)
    return hub.cache.parent / "stored_tokens"


def test_a_browser_login_is_renewed_once_and_stored_for_the_python_client(hub):
    store = log_in(hub, -5)
    hub.renewal = 200, {"access_token": "new", "refresh_token": "next", "expires_in": 10**6}
    assert "warning" not in inspect().stderr + inspect().stderr
    form = {"grant_type": ["refresh_token"], "refresh_token": ["a+b&c"]}
    form["client_id"] = [huggingface_hub.constants.DEVICE_CODE_OAUTH_CLIENT_ID]
    assert hub.renewals == [("/oauth/token", form)]
    assert {request.token for request in hub.log if request.host == "hub"} == {"Bearer new"}
    (logins := configparser.ConfigParser()).read(store)
    assert [logins[name]["hf_token"] for name in logins.sections()] == ["other", "new", "final"]
    assert logins["browser"]["refresh_token"] == "next"
    assert int(logins["browser"]["expires_at"]) > time.time() + 10**5
    assert (store.parent / "token").read_text() == "new"
    assert store.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("seconds_left", "sent"), [(3600, "Bearer old"), (-5, None)])
def test_a_login_that_cannot_be_renewed_serves_until_it_expires(hub, seconds_left, sent):
    before = (store := log_in(hub, seconds_left)).read_text()
    assert ("hf auth login" in inspect().stderr) == (sent is None)
    assert hub.log[0].token == sent
    assert store.read_text() == before


def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path):
    (tmp_path / "brazen-tests").mkdir()
    for path in ID, "models/secret.onnx", "./a/b", "../a", str(tmp_path / "a"), "secret":
        assert "No such file" in inspect(path, status=2).stderr
    assert not hub.log
    assert labels(f"hf://{ID}") == "abcdefg"


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_the_host_it_redirects_to(hub, source):
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_text("from-file\r\n")
    inspect(**{"HF_TOKEN": "from-variable"} if source == "variable" else {})
    tokens = {(request.host, request.token) for request in hub.log}
    assert tokens == {("hub", f"Bearer from-{source}"), ("storage", None)}


@pytest.mark.parametrize("variables", [{}, {"HF_TOKEN": "from-variable"}], ids=["file", "variable"])
def test_no_token_is_sent_against_the_users_word(hub, variables):
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_text("from-file")
    inspect(HF_HUB_DISABLE_IMPLICIT_TOKEN="True", **variables)
    assert {request.token for request in hub.log} == {None}
    inspect(HF_HUB_DISABLE_IMPLICIT_TOKEN="0", **variables)
    assert hub.log[-1].token


@pytest.mark.parametrize("kind", ["listing", "file", "content"])
@pytest.mark.parametrize(
    ("code", "cause", "words"),
    [(401, "RepoNotFound", "HF_TOKEN"), (403, "GatedRepo", "terms"), (404, "", "no such")],
)
def test_a_refusal_is_explained_and_not_tried_again(hub, kind, code, cause, words):
    hub.faults[kind] = [{"code": code, "headers": {"X-Error-Code": cause}}]
    assert words in inspect(status=2).stderr
    assert labels() == "abcdefg"
    assert stored(hub) == hub.files[WEIGHTS]


@pytest.mark.parametrize(
    "headers", [{"Retry-After": 1}, {"RateLimit": '"api";r=0;t=0', "Retry-After": 200}], ids=str
)
def test_faults_that_pass_are_waited_out(hub, headers):
    busy = {"code": 429, "headers": headers}
    hub.faults = {"listing": [busy], "file": [{"code": 500}], "content": [{"code": 502}]}
    start = time.monotonic()
    assert "a wait of 1 s" in inspect().stderr
    assert time.monotonic() - start > 1
    assert stored(hub) == hub.files[WEIGHTS]


def test_a_fault_that_stays_is_the_machines(hub):
    hub.faults["content"] = [{"code": 503}] * 9
    assert "HTTP 503" in inspect(status=3).stderr
    assert len(hub.downloads()) == 4


@pytest.mark.parametrize("whole", [False, True], ids=["with ranges", "without"])
def test_a_download_cut_short_goes_on(hub, whole):
    hub.faults["content"] = [{"send": 1000}, {"send": 500, "whole": whole}]
    inspect()
    assert hub.downloads() == [0, 1000, 0 if whole else 1500]
    assert stored(hub) == hub.files[WEIGHTS]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=str)
def test_an_interrupted_download_resumes_in_the_next_run(hub, ending):
    stalled, ended = threading.Event(), threading.Event()
    hub.faults["content"] = [{"send": 7000}, {"wait": lambda: (stalled.set(), ended.wait(60))}]
    with subprocess.Popen([BUILD / "brazen", "inspect", ID], stderr=subprocess.PIPE) as process:
        assert stalled.wait(60)
        assert any(b"downloading model" in line for line in iter(process.stderr.readline, b""))
        (partial,) = (hub.folder / "blobs").glob("*.incomplete")
        assert partial.name.endswith(f".{process.pid}.incomplete")
        process.send_signal(ending)
        process.communicate()
    ended.set()
    assert process.returncode in (130, -ending)
    assert not (hub.folder / "snapshots" / hub.commit / WEIGHTS).exists()
    inspect()
    assert hub.downloads() == [0, 7000, 7000]
    assert stored(hub) == hub.files[WEIGHTS]


def test_wrong_bytes_never_enter_the_cache(hub):
    hub.faults["content"] = [{"change": lambda data: data[:-1] + bytes([data[-1] ^ 1])}]
    assert "checksum" in inspect(status=3).stderr
    etag = hashlib.sha256(hub.files[WEIGHTS]).hexdigest()
    (hub.folder / "blobs" / f"{etag}.incomplete").write_bytes(bytes(100))
    inspect()
    assert hub.downloads() == [0, 100, 0]
    assert stored(hub) == hub.files[WEIGHTS]


def test_two_processes_share_one_download(hub):
    hub.faults["content"] = [{"wait": lambda: time.sleep(0.5)}]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(labels, [ID, ID])) == ["abcdefg"] * 2
    assert hub.downloads() == [0]


def test_names_from_the_hub_stay_inside_the_cache(hub, tmp_path):
    hub.faults["listing"] = [{"code": 200, "body": b'{"sha": "../../../../out"}'}]
    assert "not a hub's" in inspect(status=3).stderr
    hub.faults["file"] = [{"code": 200, "headers": {"ETag": '"x/../../../../../out"'}}]
    assert "not a hub's" in inspect(status=3).stderr
    hub.files = {"../../../../../out.pth": b"?"}
    assert "no file of weights" in inspect(status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] in ([], ["home"])
