"""bench_traffic, and what can be measured with it."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from bench.trials import Detailed, Meter
from harness import DpdkProcess, Lab, built
from harness.flows import End, Flow

SEARCH_STEPS = 7
# A zero-loss search has trials of this share of the usual length.
SEARCH_TRIAL = 1 / 10
DRAIN_TIME = 0.003


class Tester(DpdkProcess):
    __test__ = False  # For pytest, which goes by the name.

    def __init__(self, lab: Lab, name: str, end: End, options: Sequence[str], **settings: Any) -> None:
        program = built("bench_traffic")
        super().__init__(lab, name, program, options, vdevs=end.vdevs, eal=end.eal, lcores=1, **settings)
        self.wait_for("^running")

    def ask(self, what: str, *numbers: float) -> dict[str, int]:
        return dict(self.telemetry(f"/traffic/{what},{' '.join(map(str, numbers))}"))


class Received(Flow):
    """The packets that a Tester receives."""

    def __init__(self, tester: Tester) -> None:
        super().__init__(tester, 0, "rx_packets")

    def count(self) -> int:
        return int(self.process.telemetry("/traffic/counters")[self.counter])


def rate_and_cycles(flows: Sequence[Flow], sender: Tester | None, receiver: Tester | None) -> Meter:
    """The flows' Mpps in all, with the TSC cycles that a packet spends inside each end's burst calls."""
    ends = {direction: end for direction, end in (("tx", sender), ("rx", receiver)) if end}
    for flow in flows:
        flow.established()

    def meter(seconds: float) -> float:
        before = {direction: end.ask("counters") for direction, end in ends.items()}
        mpps = sum(flow.mpps(seconds / len(flows)) for flow in flows)
        details = {}
        for direction, end in ends.items():
            after = end.ask("counters")
            cycles, packets = (
                after[key] - before[direction][key]
                for key in (f"{direction}_timed_cycles", f"{direction}_timed_packets")
            )
            details[f"cycles a packet in {direction}_burst"] = cycles / max(packets, 1)
        return Detailed(mpps, details)

    return meter


def round_trips(pinger: Tester) -> Meter:
    """The median in nanoseconds, with the tail."""
    pinger.until(lambda: pinger.ask("ping", 0.01)["answered"], "an echo")

    def meter(seconds: float) -> float:
        trips = pinger.until(
            lambda: (got := pinger.ask("ping", seconds))["answered"] and got or None, "an echo"
        )
        tail = {"99th percentile": trips["per_mille_990"], "99.9th percentile": trips["per_mille_999"]}
        return Detailed(trips["per_mille_500"], {name: float(each) for name, each in tail.items()})

    return meter


def highest_without_loss(offer: Callable[[float], tuple[float, int]]) -> float:
    """RFC 2544, 26.1. Given a rate to aim at, `offer` returns the rate that was sent and the packets lost."""
    unpaced = 1e12
    ceiling, lost = offer(unpaced)
    if not lost:
        return ceiling
    low, high, best = 0.0, ceiling, 0.0
    for _ in range(SEARCH_STEPS * (ceiling > 0)):
        rate = (low + high) / 2
        sent, lost = offer(rate)
        if lost:
            high = rate
        else:
            low, best = rate, max(best, sent)
    return best


def zero_loss(source: Tester, flow: Flow) -> Meter:
    """In Mpps. A packet is lost if tx_burst refuses it, or if it has not been counted once all is quiet."""

    def settled_count() -> int:
        before, count = -1, flow.count()
        while count != before:
            time.sleep(DRAIN_TIME)
            before, count = count, flow.count()
        return count

    def meter(seconds: float) -> float:
        counted = settled_count()

        def offer(rate: float) -> tuple[float, int]:
            nonlocal counted
            load = source.ask("offer", seconds * SEARCH_TRIAL, rate)
            before, counted = counted, settled_count()
            missing = max(load["sent"] - (counted - before), 0)
            return load["sent"] / load["nanoseconds"] * 1e9, load["refused"] + missing

        return highest_without_loss(offer) / 1e6

    source.until(lambda: source.ask("offer", 0.01, 1e6) and flow.count() > 10_000, "packets")
    return meter
