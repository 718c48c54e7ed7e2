"""A node's manifest: what it can run and what it declares, for its peers to read."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache

from quartzite.jobs.declarations import Declaration
from quartzite.jobs.defaults import encode_defaults
from quartzite.jobs.definition import JobDefinition
from quartzite.jobs.parameters import Signature
from quartzite.model.keys import Key
from quartzite.model.records import HungRun
from quartzite.rules import GroupLimit, GroupLimits
from quartzite.rules.modules import importable_name


@dataclass(frozen=True)
class JobManifest:
    module: str | None
    signature: Signature
    options: str
    """A digest of the options that the job's row holds."""
    declared: tuple[str, ...]
    """The digests of its declared triggers."""


@dataclass(frozen=True)
class Manifest(Mapping[str, JobManifest]):
    """A node's jobs, by the name that rows give to a job's code."""

    jobs: Mapping[str, JobManifest]
    queues: frozenset[str] | None = None
    """None serves all."""
    standby: bool = False
    workers: int = 0
    # These three are for operators. No peer acts on them.
    hung: tuple[HungRun, ...] = field(default=(), compare=False)
    limits: GroupLimits = field(default_factory=GroupLimits, compare=False)
    limit_trigger_groups: bool = field(default=False, compare=False)

    def __getitem__(self, code: str) -> JobManifest:
        return self.jobs[code]

    def __iter__(self) -> Iterator[str]:
        return iter(self.jobs)

    def __len__(self) -> int:
        return len(self.jobs)

    def without(self, unwanted: Callable[[Signature], object]) -> "Manifest":
        jobs = {code: job for code, job in self.jobs.items() if not unwanted(job.signature)}
        return Manifest(jobs, self.queues)


Manifests = Mapping[str, Manifest | None]
"""By node. One of an earlier release has none, and may know and declare anything."""


def serves_queue(manifest: Manifest | None, queue: str) -> bool:
    return manifest is None or manifest.queues is None or queue in manifest.queues


def serves(manifest: Manifest | None, code: str, queue: str) -> bool:
    """Whether a node takes this job's triggers from this queue."""
    return manifest is None or (code in manifest.jobs and serves_queue(manifest, queue))


def make_manifest(
    definitions: Iterable[JobDefinition],
    declarations: Mapping[Key, Sequence[Declaration]],
    queues: frozenset[str] | None,
) -> Manifest:
    jobs = {job.class_name: _describe(job, declarations.get(job.key, ())) for job in definitions}
    return Manifest(jobs, queues)


def _describe(job: JobDefinition, declarations: Sequence[Declaration]) -> JobManifest:
    options = [job.description, job.concurrent, job.recover, job.save_data, job.data]
    options += filter(None, [encode_defaults(job.trigger_defaults)])
    digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:16]
    declared = tuple(each.digest for each in declarations)
    module = importable_name(getattr(job.function, "__module__", None))
    return JobManifest(module, job.parameters.signature, digest, declared)


def is_other_module(one: str | None, other: str | None) -> bool:
    """One file may be `tasks` in one process and `app.tasks` in another."""
    if one is None or other is None:
        return False
    return not (f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}"))


def encode_manifest(manifest: Manifest) -> bytes:
    jobs = {
        code: {
            "module": job.module,
            "takes": sorted(job.signature.takes),
            "needs": sorted(job.signature.needs),
            "supplied": sorted(job.signature.supplied),
            "takes_any": job.signature.takes_any,
            "types": job.signature.types,
            "options": job.options,
            "declared": job.declared,
        }
        for code, job in manifest.items()
    }
    queues = None if manifest.queues is None else sorted(manifest.queues)
    document = {
        "jobs": jobs,
        "queues": queues,
        "standby": manifest.standby,
        "workers": manifest.workers,
        "hung": {run.id: run.job for run in manifest.hung},
        "limits": {name: asdict(limit) for name, limit in manifest.limits.as_dict().items()},
        "limit_trigger_groups": manifest.limit_trigger_groups,
    }
    return json.dumps(document, separators=(",", ":")).encode()


@lru_cache(16)
def decode_manifest(stored: bytes | None) -> Manifest | None:
    """One that cannot be read counts as none."""
    try:
        document = json.loads(stored or b"")
        jobs = {
            code: JobManifest(
                job["module"],
                Signature(
                    frozenset(job["takes"]),
                    frozenset(job["needs"]),
                    frozenset(job["supplied"]),
                    job["takes_any"],
                    job.get("types", ""),
                ),
                job["options"],
                tuple(job["declared"]),
            )
            for code, job in document["jobs"].items()
        }
        queues, standby = document.get("queues"), bool(document.get("standby"))
        hung = tuple(HungRun(id_, Key(*job)) for id_, job in document.get("hung", {}).items())
        limits = {name: GroupLimit(**limit) for name, limit in document.get("limits", {}).items()}
        return Manifest(
            jobs,
            None if queues is None else frozenset(queues),
            standby,
            int(document.get("workers", 0)),
            hung,
            GroupLimits(limits),
            bool(document.get("limit_trigger_groups")),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
