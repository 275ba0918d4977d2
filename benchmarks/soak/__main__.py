import argparse
import signal
import sys
import tempfile
from pathlib import Path
from time import monotonic

from benchmarks.soak.checks import judge
from benchmarks.soak.plan import read_logs
from benchmarks.soak.run import Run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1, help="of the calls and the faults")
    parser.add_argument("--seconds", type=float, default=900, help="fail if the calls take longer")
    options, started = parser.parse_args(), monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it stops its processes.
    with tempfile.TemporaryDirectory(prefix="llmrix-soak-") as folder:
        Run(options.calls, options.seed, options.seconds, Path(folder))()
        findings = judge(read_logs(Path(folder)), options.calls)
    for check, passed, detail in findings:
        print(f"{'ok  ' if passed else 'FAIL'}  {check:<20} {detail}")
    failed = sum(not finding.passed for finding in findings)
    print(f"{failed} checks failed" if failed else "Passed", f"in {monotonic() - started:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
