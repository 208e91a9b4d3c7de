"""What became of each update, and the snapshots to go back to."""

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.export import Export
from streamalign.model.changes import Erase
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Changing
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.snapshots import SnapshotInfo, Snapshots
from streamalign_server.schemas.updates import PastUpdate, Updates
from streamalign_server.store.bundles import PATIENCE
from streamalign_server.store.checkpoints import find_snapshot, read_snapshot
from streamalign_server.store.entries import DropSnapshot, Learn, TakeSnapshot
from streamalign_server.store.published import Published
from streamalign_server.store.reports import ITEMS_SHOWN, Record

_LEFT_BY_A_RESTORE = (TakeSnapshot.kind, DropSnapshot.kind, Erase.kind)


class History(Changing):
    @threaded
    def updates(self, status: str | None, limit: int, before: int) -> Updates:
        return Updates(updates=[*map(self._past, self.log.reports(status, limit, before))])

    async def update(self, version: int) -> PastUpdate:
        record = await threaded(self._report)(version)
        if record["status"] != "queued":
            await self.model.current.wait_for(version, 1)  # so that a prediction after `applied` has the update
        return self._past(record)

    async def snapshots(self) -> Snapshots:
        saved = self.serving.published.snapshots
        return Snapshots(snapshots=[SnapshotInfo(**vars(each)) for each in saved])

    @threaded
    def export(self, name: str, backup: bool) -> bytes:
        published = self.serving.published
        try:
            snapshot = find_snapshot(published.snapshots, name)
        except RefusedError as error:
            raise ProblemError(404, "no_such_snapshot", str(error)) from error
        if snapshot.version < published.erasing:
            raise ProblemError(503, "erasing", "an erased sample is being taken out of the snapshots; ask again soon")
        setup, state = snapshot.setup or self.store.identity.first, read_snapshot(self.store.saves, snapshot)
        bundle = self.registry.engines.bundles.load(setup.bundle_id, PATIENCE)
        is_served = setup.fingerprint == self._setup_of(published).fingerprint
        ran_in = self.serving.engine.backbone.precision if is_served else ""
        return storage.dumps(Export.of(bundle, setup.config, state, backup, ran_in))

    def _past(self, record: Record) -> PastUpdate:
        published = serving.published if (serving := self.model.current.serving) else None
        version, applied = record["version"], record["status"] == "applied" and record["kind"] not in _LEFT_BY_A_RESTORE
        span = published.undoing(version) if published and applied else None
        names = {"names": _names(published, version) if published else []} if record["kind"] == Learn.kind else {}
        history = {
            "undone": span and span.how,
            "undone_by": span and span.by,
            "retractable": bool(published and version in published.retractable),
            "details": record.get("details", {}) | names,
        }
        return PastUpdate.model_validate({"time": record.get("accepted")} | record | history)


def _names(published: Published, version: int) -> list[str]:
    """They come from the samples, and so go with them."""
    pages = (page for page in published.solution.pages if page.versions[0] <= version <= page.versions[-1])
    rows = (
        name for page in pages for name, at in zip(page.names, page.versions.tolist(), strict=True) if at == version
    )
    return [*filter(None, rows)][:ITEMS_SHOWN]
