"""`ecam predict --shard`: do one share of a job. The first shard plans the work, and the last one merges it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ecam.errors import EcamError
from ecam.outputs.cases import case_id
from ecam.outputs.folder import earlier_job, locked
from ecam.outputs.journal import Journal
from ecam.outputs.matching import place_of
from ecam.outputs.remaining import still_to_do
from ecam.outputs.replacing import finish_replacing, replace_with
from ecam.outputs.shards import Shards, SharedWork, hash_of_places, stamp_of
from ecam.wording import count, examples, ran_on

if TYPE_CHECKING:
    from ecam.commands.predict import Prediction


@dataclass(frozen=True)
class Shard:
    prediction: "Prediction"
    number: int  # from 0
    count: int
    inputs: Sequence[Path]  # as the command names them
    files: Sequence[Path]
    out: Path
    overwrite: bool

    @property
    def shards(self) -> Shards:
        return Shards(self.out)

    def run(self) -> Collection[str] | None:
        """Returns the ids of the job's lines if the job is now whole, and None while other shards are not done."""
        by_place, journal = {case_id(file): file for file in self.files}, self.shards.journal(self.number)
        with ExitStack() as running:
            with locked(self.out, wait=True):
                if (plan := self._join(by_place)) is None:
                    print("The shards have finished this job already. Without --shard, it is checked again.")
                    return {line["id"] for line in Journal(self.out).lines() if place_of(line) in by_place}
                running.enter_context(self.shards.running(self.number, self.count))
                journal.reopen()
            folder, share = self.out / plan.folder, plan.share(self.number, by_place)
            self.prediction.explain(folder, still_to_do(folder, share, journal), journal)
            with locked(self.out, wait=True):
                journal.finish()
                running.close()
                print(f"Shard {self.number}/{self.count} has done its {count(len(share), 'input')}.")
                if not (unfinished := self.shards.unfinished(plan)):
                    return self._merge(plan, by_place)
        names = examples((f"{number}/{self.count}" for number in unfinished), most=20)
        print(ran_on(self.prediction.ensemble.device, self.prediction.ensemble.precision))
        print(f"The results are merged by the last shard to finish. Not yet done: {names}")
        return None

    def _join(self, by_place: Mapping[str, Path]) -> SharedWork | None:
        """The plan under way, or else a new one. None if the shards have merged this very job."""
        finish_replacing(self.out)
        plan = self.shards.plan()
        if plan is None or self.shards.have_merged(plan.stamp, plan.overwrite):
            self.shards.clear()  # whatever a killed merge has left
            if plan and not self._differences(plan, self.out):
                return None
        elif not (differences := self._differences(plan, self.out / plan.folder)):
            return plan
        elif plan.overwrite or not self.overwrite:
            # A job's own --overwrite is meant for older results, and never for its shards' work.
            first = f"delete {self.shards.own} and " if plan.overwrite else ""
            raise EcamError(
                f"The shards in {self.out} began with another {' and '.join(differences)}. Repeat their "
                f"command, finish the job without --shard, or {first}start anew with --overwrite."
            )
        stamp = stamp_of((self.prediction.job, self.prediction.accept_unfamiliar), by_place)
        if self.shards.have_merged(stamp, self.overwrite):
            return None
        folder, work = self.prediction.begin(self.files, self.out, overwrite=self.overwrite)
        plan = SharedWork(
            count=self.count,
            inputs=hash_of_places(self.inputs),
            accept_unfamiliar=self.prediction.accept_unfamiliar,
            overwrite=self.overwrite,
            folder=str(folder.relative_to(self.out)),
            stamp=stamp,
            **SharedWork.entries_for(work),
        )
        self.shards.begin(plan)
        return plan

    def _differences(self, plan: SharedWork, folder: Path) -> list[str]:
        earlier, job = earlier_job(folder), self.prediction.job
        differs = {
            f"number of shards ({plan.count})": plan.count != self.count,
            "list of inputs": plan.inputs != hash_of_places(self.inputs),
            "--accept-unfamiliar setting": plan.accept_unfamiliar != self.prediction.accept_unfamiliar,
            "--overwrite setting": self.overwrite and not plan.overwrite,
            **{f"{key} setting": earlier.get(key) != job[key] for key in job},
        }
        return [what for what in differs if differs[what]]

    def _merge(self, plan: SharedWork, places: Collection[str]) -> Collection[str]:
        """It can be repeated after a kill, since the shards' journals stay until the end."""
        folder = self.out / plan.folder
        self.shards.gather(plan)
        self.prediction.finish(folder, self.out, set(plan.outdated))
        self.shards.note_merged(plan)
        if folder != self.out:
            replace_with(folder, self.out)
        self.shards.clear()
        if late := len(set(places) - plan.places()):
            print(f"Repeat the job for the {count(late, 'input')} that arrived after it began.")
        return plan.ids()
