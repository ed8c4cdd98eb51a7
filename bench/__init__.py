"""jaxprml timed beside its peers. Run `python -m bench --help`.

Each contender runs in a process of its own, in whichever environment it needs, so modules here
import only NumPy at the top. To add a row, see `bench.workloads`.
"""
