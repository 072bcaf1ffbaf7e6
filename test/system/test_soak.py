"""One minute of ./dev soak, and a fault that each of its checks catches."""

import random

import pytest

from harness import BUILD, Failure
from harness.soak import network
from harness.soak.run import Soak, plan_round


@pytest.mark.root
def test_a_minute_of_faults(lab):
    seed = random.randrange(10**6)
    print(f"./dev soak 1 --seed {seed}")
    soak = Soak(lab, *network.build(lab), BUILD / "soak-logs")
    soak.run(60, seed)
    soak.finish()
    print(soak.summary())
    assert soak.injected


@pytest.fixture
def pair(lab):
    """Two peers back to back, with nothing wrong yet."""
    hosts = [network.Host(network.A, number, "datagram", mortal=False) for number in (2, 3)]
    link = lab.shm_link()
    return Soak(lab, [network.peer(host, hosts, link) for host in hosts], {}, lab.path("logs"))


def test_bad_packets_and_a_crash_are_caught(pair):
    for command, complaint in [
        ("corrupt", "a3: corrupt: "),
        ("duplicate", "a3: duplicate: 198.18.0.2 198.18.0.3"),
        ("misdeliver", "a3: misdelivered: 198.18.0.2 198.18.0.131"),
        ("crash", "a2 crashed with status -9"),
    ]:
        pair.peers[0].tell(command)
        with pytest.raises(Failure, match=complaint):
            for _ in range(100):
                pair.await_flows()


def test_leaks_and_a_hang_are_caught(pair):
    culprit = pair.peers[0]
    pair.check_growth()
    for kind in "heap", "DPDK_heap", "shared", "descriptors", "mbufs":
        culprit.tell(f"leak {kind}")
    pair.await_flows()
    pair.patience = 0.2
    with pytest.raises(Failure) as growth:
        pair.check_growth()
    assert [kind for kind in pair.first["a2"] if f"a2: {kind} grew" not in str(growth.value)] == []

    # The check left them hushed.
    with pytest.raises(Failure, match="(?s)flows have not resumed.*198.18.0.2 198.18.0.3 128 at a3"):
        pair.await_flows()
    with pytest.raises(Failure, match="a2: 1 mbufs are in use after a stop"):
        culprit.end(gently=True)


def test_a_seed_fixes_the_faults():
    def plan(seed):
        return plan_round(random.Random(seed), {"a": ["kill", "freeze"], "b": ["flood"]}, 8)

    assert plan(1) == plan(1) != plan(2)
