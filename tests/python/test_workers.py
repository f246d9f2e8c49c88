"""The CPU's pool of workers, and Ctrl-C. Each test has a process of its own, with four workers."""

import os

from package_test import PackageTest

PRELUDE = '''
import os, signal, threading, time, warnings
import numpy as np, tilec
k = tilec.compile("""
fn await(flags, i, value) { while atomic_add(flags[i], 0) < value {} }
kernel meet(flags: mut tensor<i32>[2]) blocks(processors()) threads(1024) {
  if sum(arange(1024)) > 0 { atomic_add(flags[0], 1); }
  await(flags, 0, 4);
}
kernel points(flags: mut tensor<i32>[2]) threads(100000) {
  atomic_max(flags[0], 1);
  await(flags, 1, 1);
}
kernel fibers(flags: mut tensor<i32>[2]) blocks(8) threads(64) {
  atomic_max(flags[0], 1);
  while atomic_add(flags[1], 0) + sum(arange(64)) < 2017 {}
}
kernel last(flags: mut tensor<i32>[2]) blocks(4) threads(64) {
  let ticket = atomic_add(flags[0], 1);
  await(flags, 0, 4);
  if ticket == 3 { await(flags, 1, 1); }
}
kernel one(flags: mut tensor<i32>[2]) threads(1) { atomic_max(flags[0], 1); }
pipeline launches(flags: mut tensor<i32>[2]) { launch one(flags); launch points(flags); }
kernel scale(a: f32, x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) {
  y[tid()] = a * x[tid()];
}
""")
def flags(): return np.zeros(2, np.int32)
def works(): return k.meet(flags()) is None and (k.scale(2, np.ones(10**5, "f4")) == 2).all()
def once_started(given, action):
    def watch():
        while given[0] == 0: time.sleep(0.001)
        action()
    threading.Thread(target=watch, daemon=True).start()
def send(number): return lambda: os.kill(os.getpid(), number)
def mappings(): return len(open("/proc/self/maps").readlines())
signal.signal(signal.SIGINT, signal.default_int_handler)
'''


class Workers(PackageTest):
    def prints(self, code, wanted):
        environment = os.environ | {"TILE_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
        self.assertEqual(self.python("-c", PRELUDE + code, env=environment), wanted + "\n")

    def test_many_threads_share_the_workers_and_the_stacks(self):
        code = """
from concurrent.futures import ThreadPoolExecutor
def launch(_):
    given = flags()
    start.wait()
    k.meet(given)
    return int(given[0])
works()
before, start = mappings(), threading.Barrier(20)
with ThreadPoolExecutor(20) as pool:
    print(set(pool.map(launch, range(20))), end=" ")
    # A thread that has just been joined can still be listed, and then vanish.
    names = [open(f"/proc/self/task/{t}/comm").read() for t in os.listdir("/proc/self/task")]
print(names.count("tile worker\\n"), mappings() - before < 1000)
"""
        self.prints(code, "{4} 3 True")

    def test_a_fork_draws_no_warning_and_both_sides_go_on(self):
        code = """
works()
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    child = os.fork()
if child == 0: os._exit(0 if works() else 1)
print(os.wait()[1], works(), said)
"""
        self.prints(code, "0 True []")

    def test_a_fork_during_another_threads_launch(self):
        code = """
works()
given = flags()
busy = threading.Thread(target=k.fibers, args=[given])
busy.start()
while given[0] == 0: time.sleep(0.001)
warnings.simplefilter("ignore")
if os.fork() == 0: os._exit(0 if works() else 1)
status = os.wait()[1]
given[1] = 1
busy.join()
print(status, works())
"""
        self.prints(code, "0 True")

    def test_ctrl_c_stops_an_endless_kernel_and_later_calls_work(self):
        code = """
def interrupted(kernel):
    given = flags()
    once_started(given, send(signal.SIGINT))
    try: kernel(given)
    except KeyboardInterrupt: return bool(works())
print([interrupted(kernel) for kernel in (k.points, k.fibers, k.last, k.launches)], flush=True)
warnings.simplefilter("ignore")
if os.fork() == 0: os._exit(0 if interrupted(k.points) else 1)
print(os.wait()[1])
"""
        self.prints(code, "[True, True, True, True]\n0")

    def test_a_handler_that_returns_lets_the_kernel_go_on_and_may_launch(self):
        code = """
def handler(*_):
    for _ in range(3): k.points(np.ones(2, np.int32))
    given[1] = 1
signal.signal(signal.SIGUSR1, handler)
for _ in range(3):
    given = flags()
    once_started(given, send(signal.SIGUSR1))
    k.points(given)
print(given, works())
"""
        self.prints(code, "[1 1] True")
