"""One thread uploads arrays through a queue, while the main one computes `a + 2` on them.

python producer_thread.py [DEVICE [SIDE]]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import kiln
import numpy as np

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"
SIDE = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
COUNT = 5

uploaded: Queue[kiln.Array | None] = Queue(maxsize=2)


def produce() -> None:
    try:
        for i in range(COUNT):
            uploaded.put(kiln.asarray(np.full((SIDE, SIDE), i, np.float32), device=DEVICE))
    finally:
        uploaded.put(None)


with ThreadPoolExecutor() as threads:
    producer = threads.submit(produce)
    results = []
    while (a := uploaded.get()) is not None:
        results.append((a + 2).block_until_ready())
    producer.result()

counts = kiln.stats()
print(f"{counts['transfers']} transfers of {counts['transfer_bytes']} bytes in all.")
assert (counts["transfers"], counts["transfer_bytes"]) == (COUNT, COUNT * 4 * SIDE * SIDE)
assert all((np.asarray(result) == i + 2).all() for i, result in enumerate(results))
