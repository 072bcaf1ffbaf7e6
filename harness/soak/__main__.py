"""./dev soak"""

import argparse
import random

from harness.lab import Lab, run_main
from harness.paths import BUILD
from harness.soak import network
from harness.soak.run import Soak


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak")
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="repeats a run's faults")
    options = parser.parse_args()
    logs = BUILD / "soak-logs"
    print(f"soaking for {options.minutes:g} min with --seed {options.seed}; logs are in {logs}", flush=True)
    with Lab() as lab:
        soak = Soak(lab, *network.build(lab), logs)
        soak.run(60 * options.minutes, options.seed)
        soak.finish()
        print(soak.summary())


run_main(main)
