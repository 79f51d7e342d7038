"""Folders through Ray Data, on clusters that are kept to loopback."""

import json
import os
import subprocess
import sys

import brazen
import numpy as np
import photos
import pytest
from brazen.ray import _check_results
from harness import BUILD
from PIL import Image
from small_models import CASES

# In a process of its own, since Ray must not be imported before on_loopback.
LOSING_A_NODE = """
import glob, json, os, sys, threading, time, brazen, brazen.ray
with brazen.ray.on_loopback():
    import ray, ray.cluster_utils
    patience = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    node = {"num_cpus": 1, "object_store_memory": 80 << 20}
    cluster = ray.cluster_utils.Cluster()
    cluster.add_node(**node, include_dashboard=False, _system_config=patience)
    doomed = cluster.add_node(**node)
ray.init(cluster.address)
log = {}

class HeldWorker(brazen.ray._Worker):
    def __call__(self, batch, folder=os.getcwd()):
        open(f"{folder}/{os.getpid()}.busy", "w").close()
        while not os.path.exists(f"{folder}/lost"):
            time.sleep(0.01)
        return super().__call__(batch)

def lose_the_node_once_both_are_busy():
    while len(glob.glob("*.busy")) < 2:
        time.sleep(0.01)
    cluster.remove_node(doomed, allow_graceful=False)
    open("lost", "w").close()

brazen.ray._Worker = HeldWorker
threading.Thread(target=lose_the_node_once_both_are_busy, daemon=True).start()
log["reports"] = list(brazen.ray.predict(brazen.build(sys.argv[1], size=(168, 168)), "in", "out"))
with open("log.json", "w") as file:
    json.dump(log, file)
ray.shutdown()
cluster.shutdown()
"""


def python(*arguments, cwd, status=0):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stderr[-4000:]
    return done


def test_every_photo_is_done_though_a_node_is_lost(tmp_path):
    model, _ = CASES["depth-anything"].write(tmp_path / "model")
    (tmp_path / "in").mkdir()
    frames = photos.clip(64, 24, 24)
    for number, frame in enumerate(frames):
        np.save(tmp_path / f"in/{number}.npy", frame)
    python("-c", LOSING_A_NODE, model, cwd=tmp_path)

    log = json.loads((tmp_path / "log.json").read_text())
    done = sorted(os.path.basename(report["input"]) for report in log["reports"])
    assert done == sorted(os.listdir(tmp_path / "in"))
    engine = brazen.build(model, size=(168, 168))
    for number, frame in enumerate(frames):
        result = np.load(tmp_path / f"out/{number}.npy.npy")
        np.testing.assert_array_equal(result, engine.predict(frame))

    np.save(tmp_path / "out/9.npy.npy", np.zeros(1))  # the last by name, so the others pass first
    with pytest.raises(brazen.InputError, match=r"/9\.npy\.npy"):
        _check_results(engine, tmp_path / "in", tmp_path / "out", done)


def test_one_command_runs_a_folder_and_reports_a_bad_file(tmp_path):
    model, _ = CASES["resnet"].write(tmp_path / "model")
    (tmp_path / "in/é").mkdir(parents=True)
    Image.fromarray(photos.photo()).save(tmp_path / "in/é/a b.PNG")
    (tmp_path / "in/bad.jpg").write_text("no photo")
    done = python("-m", "brazen.ray", model, "in", cwd=tmp_path, status=2)
    bad, good = sorted(map(json.loads, done.stdout.splitlines()), key=lambda r: r["input"])
    assert "not a photo" in bad["error"]
    expected = brazen.build(model).predict(photos.photo()).top[0]
    assert good["top"][0] == pytest.approx(expected._asdict())
