"""The kernels against their references, on the paper's shapes."""

from partwhole.benchmarks.suite import BENCHMARKS, run_benchmarks

__all__ = ["BENCHMARKS", "run_benchmarks"]
