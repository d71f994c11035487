"""What recent batches cost, and what follows from that: how much to read, and whether to wait."""

import math

_ROUND_TRIP = 0.0002  # what a batch costs outside the model, however few its rows
_MOST_LINGER = 0.02
_PREFETCH_BELOW = 0.05  # slower batches gain little, and other workers may be idle
_ACCELERATOR = 5 * _ROUND_TRIP  # with this fixed cost or more, one batch is better than two
_AMPLE = 6 * _ROUND_TRIP  # a batch that takes this long gains little from more rows
_WORTH_A_THREAD = 0.0005  # a shorter batch hides less than handing work over costs
_BYTES_A_READ = 32 << 20
_ENTRIES_A_READ = 1024
_MEMORY = 0.9  # the weight of the past in each average


class Pace:
    def __init__(self) -> None:
        self.batch_seconds = 0.0
        self.fixed_seconds = 0.0
        """The part of a batch's time that does not depend on its rows."""
        self.prefetches = False
        """Whether to read the next batch while this one computes."""
        self.ample_rows = math.inf
        """The rows past which a batch gains little."""
        self._divides = False  # not before a fit: even parts would never allow one
        self._rows = self._rows_variance = self._covariance = 0.0
        self._request_rows, self._request_bytes = 16.0, float(1 << 20)

    @property
    def overlaps(self) -> bool:
        """Whether an accelerator's batches are worth serving around, on a second thread."""
        return self.prefetches and self.batch_seconds > _WORTH_A_THREAD

    def note_read(self, entries: int, rows: int, size: int) -> None:
        """`rows` leaves out what was refused, so reads grow to get past much of that at once."""
        weight = 1 - _MEMORY**entries
        self._request_rows += (rows / entries - self._request_rows) * weight
        self._request_bytes += (size / entries - self._request_bytes) * weight

    def note_batch(self, rows: int, seconds: float) -> None:
        """Fit seconds = fixed + slope * rows to recent batches, if their sizes differ enough."""
        if not self._rows:
            self._rows, self.batch_seconds = rows, seconds
        more_rows, more_seconds = rows - self._rows, seconds - self.batch_seconds
        weight = 1 - _MEMORY
        self._rows += weight * more_rows
        self.batch_seconds += weight * more_seconds
        self._rows_variance = _MEMORY * (self._rows_variance + weight * more_rows * more_rows)
        self._covariance = _MEMORY * (self._covariance + weight * more_rows * more_seconds)
        if self._rows_variance > 0.1 * self._rows * self._rows:
            slope = max(0.0, self._covariance / self._rows_variance)
            self.fixed_seconds = max(0.0, self.batch_seconds - slope * self._rows)
            self._divides = self.fixed_seconds < _ACCELERATOR
        self.prefetches = self.batch_seconds < _PREFETCH_BELOW
        divides = self._divides and self.prefetches and self.batch_seconds
        self.ample_rows = _AMPLE * self._rows / self.batch_seconds if divides else math.inf

    def time_needed(self, batches_ahead: float, ttl: float) -> float:
        """From reading a request to its caller having the reply, with a margin.

        A fresh request with none ahead is always tried, or one slow batch could refuse them all.
        """
        batch = 1.3 * self.batch_seconds
        return batches_ahead * batch + min(batch + 0.05, 0.8 * ttl)

    def entries_for(self, rows: int) -> int:
        most = min(_ENTRIES_A_READ, 1 + int(_BYTES_A_READ / (self._request_bytes + 1)))
        # Where most are refused, a read that falls short leaves the model idle for another.
        each = self._request_rows if self._request_rows > 0.5 else max(self._request_rows / 2, 0.02)
        return min(math.ceil(rows / each), most)

    def linger(self, held: int, crowd: float) -> float:
        """How long `held` requests should wait for the rest of a `crowd` of recent callers.

        Merging two batches saves one fixed cost, so half of that is worth risking.
        """
        if 2 * held > crowd or (crowd < 4 and self.fixed_seconds < _ACCELERATOR):
            return 0.0
        return min((self.fixed_seconds + _ROUND_TRIP) / 2, _MOST_LINGER)
