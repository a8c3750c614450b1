"""A backbone trained on shards, resuming from the store: what each worker does, and the files that come of it."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from curation import schema, storage
from curation.arrays.grouping import lookup
from curation.data.shards import Manifest
from curation.heads.process_group import ProcessGroup
from curation.models import export, hardware
from curation.models.face import FaceModel
from curation.training.checkpoint import Checkpoint
from curation.training.loop import Trainer
from curation.training.plan import Plan
from curation.training.shard_files import ShardFiles
from curation.training.sources import ShardImages, attributes, byte_ranges
from curation.training.trained import TrainedHead

MODEL_FILE, CURVES_FILE, SUMMARY_FILE = "model.onnx", "curves.csv", "training.json"
CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass(frozen=True)
class Job:
    model: FaceModel
    manifest: Manifest
    plan: Plan
    checkpoint: str  # where the newest one is; step 0 is there before any worker starts

    def prepare(self) -> None:
        """Find the images' byte ranges once for all workers, and any fault before they start."""
        attributes(self.manifest, self.plan.settings.url)
        byte_ranges(ShardFiles(self.manifest))

    def work(self, workers: ProcessGroup, report: Callable[[int], None]) -> None:
        """Train from the checkpoint to the last step. `report` is told the number of each finished step."""
        try:
            self._train(workers, report)
        finally:
            self.model.cpu()
            hardware.release_memory(workers.device)

    def _train(self, workers: ProcessGroup, report: Callable[[int], None]) -> None:
        source = ShardImages(self.manifest, self.model.preprocessing.size, self.plan.settings, workers)
        trainer = Trainer(self.model, source, self.plan, Checkpoint.load(self.checkpoint), workers)
        trainer.origin |= {"workers": workers.size, "device": workers.device.type}
        trainer.origin["precision"] = hardware.precision_name(trainer.precision)

        def after_step() -> None:
            step = trainer.position.step
            if step % self.plan.checkpoint_steps == 0 or step == self.plan.steps:
                state = trainer.checkpoint()
                if workers.rank == 0:
                    state.save(self.checkpoint)
            report(step)

        trainer.run(after_step)

    def publish(self, labels: np.ndarray, names: np.ndarray, origin: dict[str, Any], out: Path) -> None:
        """Write the results of the finished job. `labels` and `names` are what `plan.trainable` gave."""
        state = Checkpoint.load(self.checkpoint)
        state.origin.update(origin)  # the same labels may since have come from another file
        self.model.load_state_dict(state.network)
        export.to_onnx(self.model, out / MODEL_FILE)
        state.save(out / CHECKPOINT_FILE)
        head = TrainedHead.of(state, labels, names)
        head.save(out, label=lookup(names, labels), file_digest=self.manifest.digests())
        curves, text = state.position.curves, io.StringIO()
        writer = csv.DictWriter(text, list(curves[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(curves)
        storage.write_text(out / CURVES_FILE, text.getvalue())
        summary = {
            "images": int((labels >= 0).sum()),
            "images_left_out": int((labels < 0).sum()),
            "images_dropped": int(head.dropped.sum()),
            "labels": len(names),
            "subcenters": len(head.centers),
            "steps": state.position.step,
            "epochs": state.position.epoch,
            "final_loss": curves[-1]["loss"],
        }
        schema.write_json(out / SUMMARY_FILE, {**summary, **state.origin})
