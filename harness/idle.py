"""idle.py SCRIPT: runs a shell script, quietly, on the CPU time that nothing else wants."""

import sys

from harness.lab import Lab, run_main

# Where the scheduler shares time between sessions, a policy counts only within one.
LOWEST_SESSION_PRIORITY = "echo 19 >/proc/self/autogroup"


def main() -> None:
    with Lab() as lab:
        command = ["chrt", "--idle", "0", "bash", "-c", f"{LOWEST_SESSION_PRIORITY}; {sys.argv[1]}"]
        lab.start("idle", command).wait(timeout=3600)


if __name__ == "__main__":
    run_main(main)
