"""Callers share scans, so those that gave up leave no queue behind."""

import asyncio
import threading

from ally.project_ops.workspace.tree import Tree
from ally.project_ops.workspace.watch import Watch


class SlowTree(Tree):
    def __init__(self, root):
        super().__init__(root, [], [], None)
        self.scans, self.go_on = 0, threading.Event()

    def scan(self):
        snapshot = super().scan()
        self.scans += 1
        self.go_on.wait()
        return snapshot


async def test_fifteen_callers_that_time_out_leave_one_scan_waiting(tmp_path):
    watch = Watch(tree := SlowTree(tmp_path))
    try:
        for _ in range(15):
            late = await asyncio.gather(
                asyncio.wait_for(watch.snapshot(), 0.01), return_exceptions=True
            )
            assert isinstance(late[0], TimeoutError)
        (tmp_path / "new").touch()
        asked = asyncio.create_task(watch.snapshot())
        await asyncio.sleep(0)
    finally:
        tree.go_on.set()
    assert (await asked).hash_of("new"), "a scan that began before the call would miss it"
    assert tree.scans == 2
