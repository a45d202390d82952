"""The JSON document that `tokenplan import` prints. Every key is public."""

from tokenplan.loadgen.importers.stages import ImportedStage
from tokenplan.scenarios.sla import Verdict
from tokenplan.schema.documents import Versioned


class Imported(Versioned, frozen=True, kw_only=True):
    evidence: str = "imported"
    files: int
    path: str | None  # of what was saved
    sla: list[str]
    verdict: Verdict | None
    exit_status: int
    warnings: list[str]
    stages: list[ImportedStage]
