"""Prints the closing line of a CI run, from the reports that Bazel and pytest left.

The one argument is the number of steps that failed, since a step may fail with no test to show.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    was_skipped = case.find("skipped") is not None or case.get("status") == "notrun"
    return "skipped" if was_skipped else "passed"


def main() -> None:
    reports = [*Path("bazel-testlogs").rglob("test.xml"), *Path("build").glob("pytest.xml")]
    counts = Counter(
        outcome(case) for report in reports for case in ElementTree.parse(report).iter("testcase")
    )
    print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {max(counts['failed'], int(sys.argv[1]))} failed")


if __name__ == "__main__":
    main()
