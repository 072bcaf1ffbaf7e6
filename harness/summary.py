"""summary.py FAILED_RUNS JUNIT_FILE...: prints the totals of the test runs."""

import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def verdict(case: ElementTree.Element) -> str:
    marks = {child.tag for child in case}
    return "failed" if marks & {"failure", "error"} else "skipped" if "skipped" in marks else "passed"


def main() -> None:
    reports = [ElementTree.parse(path) for path in map(Path, sys.argv[2:]) if path.exists()]
    totals = Counter(verdict(case) for report in reports for case in report.iter("testcase"))
    if os.environ.get("CI") == "true":
        totals["failed"] += totals["skipped"]
    if totals["skipped"]:
        print(f"{totals['skipped']} skipped")
    # A run can fail outside any test, as by a crash at exit.
    failed = max(totals["failed"], int(sys.argv[1]))
    print(f"{totals['passed']} passed, {failed} failed")
    sys.exit(1 if failed or not totals["passed"] else 0)


if __name__ == "__main__":
    main()
