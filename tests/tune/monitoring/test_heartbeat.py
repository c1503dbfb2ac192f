"""What sweeps learn of each other from their heartbeats."""

from tests.tune.processes import eventually
from tune.monitoring.heartbeat import Heartbeat
from tune.records.jobs import Claim
from tune.storage.store import Store


def test_only_live_sweeps_on_the_same_cluster_count(tmp_path):
    folders = [Store(tmp_path).sweep(name) for name in "abcd"]
    for folder in folders:
        folder.path.mkdir(parents=True)
    old, far, new = Claim("here", 1, 0, 3), Claim("there", 1, 0, 4), Claim("here", 1, 0, 5)
    with Heartbeat(folders[2]) as first, Heartbeat(folders[1]) as second, Heartbeat(folders[0]) as third:
        first.claim(old)
        second.claim(far)
        posts = [folder.path / "status.json" for folder in folders[1:3]]
        eventually(lambda: all(post.exists() and "here" in post.read_text() for post in posts))
        folders[3].write("status.json", posts[1].read_bytes())  # as a killed sweep leaves it
        assert third.claim(new) == [old, new]
