"""Lines: where due triggers wait for a non-concurrent job, or for a place in an execution group."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from quartzite.model.keys import Key


class Line(NamedTuple):
    """With neither a job nor a group, it is one that this node's limits no longer call for."""

    id: int
    """What its triggers have in `py_line`. A digest is short, and no collation applies to it."""
    job: Key | None = None
    group: str | None = None

    @property
    def trunk(self) -> "Line | None":
        """For a branch, the line whose places it takes. A branch has none of its own to count."""
        return job_line(self.job) if self.job and self.group else None


def _digest(*parts: str) -> int:
    text = "\0".join(parts).encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


@lru_cache(1024)
def job_line(job: Key) -> Line:
    return Line(_digest("job", *job), job=job)


@lru_cache(16_384)
def group_line(group: str) -> Line:
    return Line(_digest("group", group), group=group)


@lru_cache(16_384)
def group_branch(job: Key, group: str) -> Line:
    """One group's share of a job's line, so that groups take turns at the job."""
    return Line(_digest("job and group", *job, group), job, group)
