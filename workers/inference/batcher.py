"""Which rows go into the next batch. Nothing here does I/O or reads a clock."""

import math
from collections import deque

from broker.queues.requests import SUSPECT_DELIVERY
from workers.inference.jobs import Job, Part

LOW_TURN = 8
"""While both priorities wait, one batch in this many is a low one."""
LONG_RUN = 8
"""A large request goes to the back of the line after this many batches."""
_MAX_LONG_JOBS = 4


class Batcher:
    """A batch has one priority, one version and one shape of row. Only large requests are split."""

    def __init__(self) -> None:
        self._lines: tuple[deque[Job], deque[Job]] = (deque(), deque())
        self._suspects: deque[Job] = deque()
        self._long: set[Job] = set()
        self._rows = [0, 0]  # of jobs that have not yet had a long run
        self._low_waited = 0

    def __len__(self) -> int:
        return len(self._lines[0]) + len(self._lines[1]) + len(self._suspects)

    @property
    def next_priority(self) -> int:
        normal, low = self._lines
        return int(bool(low) and (not normal or self._low_waited >= LOW_TURN - 1))

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def rows_ahead(self, priority: int) -> int:
        return self._rows[priority]

    def is_full(self, rows: float) -> bool:
        """Whether the next batch has nothing to gain from more requests."""
        return self._rows[self.next_priority] >= rows or bool(self._suspects or self._long)

    def room(self, rows: int) -> tuple[int, int]:
        """By priority, how many more rows it needs to be holding `rows`."""
        normal, low = max(0, rows - self._rows[0]), max(0, rows - self._rows[1])
        if self._long:
            low_jobs = sum(job.delivery.priority for job in self._long)
            normal *= len(self._long) - low_jobs < _MAX_LONG_JOBS
            low *= low_jobs < _MAX_LONG_JOBS
        return (0, 0) if self._suspects else (normal, low)

    def add(self, job: Job) -> None:
        delivery = job.delivery
        if delivery.deliveries >= SUSPECT_DELIVERY:
            self._suspects.append(job)
        else:
            self._lines[delivery.priority].append(job)
            self._rows[delivery.priority] += job.rows

    def drop(self, job: Job) -> None:
        """Forget the rest of a large request, a part of which has failed."""
        if job.rows_left:
            (self._suspects if job.is_suspect else self._lines[job.delivery.priority]).remove(job)
            self._cut(job, job.rows_left)

    def take(self, ample: float = math.inf) -> list[Part]:
        """The next batch; it must hold a job. Past `ample` rows, it leaves half for the next."""
        if self._suspects:
            job = self._suspects[0]
            part = self._cut(job, job.served.max_batch)
            if not job.rows_left:
                self._suspects.popleft()
            return [part]
        priority = self.next_priority
        self._low_waited = self._low_waited + 1 if self._lines[1] and not priority else 0
        return self._take_from(self._lines[priority], max(ample, self._rows[priority] / 2))

    def _take_from(self, line: deque[Job], enough: float) -> list[Part]:
        first = line[0]
        if first.alone:
            return [self._cut(line.popleft(), 1)]
        served, shapes, most = first.served, first.layout.row_shapes, first.served.max_batch
        room, parts, staying, whole_rows = most, [], [], 0
        yielding: list[Job] = []
        while line and room and most - room < enough:
            job = line.popleft()
            rows = job.rows
            if job.alone or job.served is not served or job.layout.row_shapes != shapes:
                staying.append(job)
            elif rows <= room:
                job.taken = rows
                parts.append((job, 0, rows))
                room, whole_rows = room - rows, whole_rows + rows
            elif rows <= most:
                staying.append(job)
            else:
                _, start, end = part = self._cut(job, room)
                parts.append(part)
                room, run = room - (end - start), LONG_RUN * most
                if job.rows_left:
                    (yielding if end // run > start // run else staying).append(job)
        self._rows[first.delivery.priority] -= whole_rows
        line.extendleft(reversed(staying))
        for job in yielding:
            self._send_back(job, line)
        return parts

    def _send_back(self, job: Job, line: deque[Job]) -> None:
        """Its rows no longer count as held, so that other requests are read while it goes on."""
        if job not in self._long:
            self._long.add(job)
            self._rows[job.delivery.priority] -= job.rows_left
        line.append(job)

    def _cut(self, job: Job, most: int) -> Part:
        start = job.taken
        job.taken = end = min(start + most, job.rows)
        if job in self._long:
            if not job.rows_left:
                self._long.remove(job)
        elif not job.is_suspect:
            self._rows[job.delivery.priority] -= end - start
        return job, start, end
