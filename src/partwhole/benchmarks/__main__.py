"""One benchmark, in the process that `run_benchmarks` starts for it."""

import json
import sys

from partwhole.benchmarks import BENCHMARKS

print(json.dumps(list(BENCHMARKS[sys.argv[1]]())))
