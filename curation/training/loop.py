"""The one training loop: for the teacher, for heads on frozen embeddings and for the retrain, on any workers."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from curation.errors import CurationError
from curation.heads.centers import CenterHead, Centers, Step, sgd_step
from curation.heads.evolution import Event, Images, Round, is_due
from curation.heads.process_group import ProcessGroup
from curation.heads.url import UrlHead
from curation.models import hardware
from curation.training import muon
from curation.training.checkpoint import Checkpoint, Position
from curation.training.evolving import Evolver
from curation.training.loader import Batch, Stream, epoch_order, load, pair_order
from curation.training.plan import Plan
from curation.training.record import UNREAD_STEPS, StepResult, record
from curation.training.sources import Source

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def first_checkpoint(
    network: nn.Module, dimension: int, labels: np.ndarray, plan: Plan, origin: dict[str, Any]
) -> Checkpoint:
    """Step 0. `labels` run from 0 without gaps; -1 leaves an image out."""
    centers = Centers.random(int(labels.max()) + 1, dimension, plan.settings, plan.settings.seed)
    images, position = Images.unseen(torch.tensor(labels)), Position(next_id=len(centers.ids))
    return Checkpoint(
        network.state_dict(), {}, {}, centers, images, position, {**origin, "settings": asdict(plan.settings)}
    )


class Trainer:
    """Goes on from a checkpoint, whose tensors it takes over. Every worker makes the same calls."""

    def __init__(
        self, network: nn.Module, source: Source, plan: Plan, start: Checkpoint, workers: ProcessGroup
    ) -> None:
        self.source, self.plan, self.settings, self.workers = source, plan, plan.settings, workers
        if plan.batch_size < 2 * workers.size:
            raise CurationError(
                f"A batch of {plan.batch_size} leaves under 2 images for each of {workers.size} workers: "
                "raise batch_size, or lower runtime.workers."
            )
        precision = hardware.choose_precision(workers.device, self.settings.precision)
        self.precision = torch.float32 if precision == torch.float16 else precision  # which would need loss scaling
        hardware.keep_freed_memory()
        network.load_state_dict(start.network)
        self.network = network.to(workers.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.weights: dict[str, Tensor] = {
            name: weight for name, weight in network.named_parameters() if weight.requires_grad
        }
        self.velocity = {name: torch.zeros_like(weight) for name, weight in self.weights.items()}
        for name, velocity in start.velocity.items():
            self.velocity[name].copy_(velocity)
        shared = workers.size > 1 and self.weights
        self.replica = DistributedDataParallel(network, broadcast_buffers=False) if shared else network
        if self.settings.compile:
            self.replica = torch.compile(self.replica, dynamic=False)  # type: ignore[assignment]
        self.head = (
            UrlHead(start.centers, self.settings.url, workers)
            if self.settings.head == "url"
            else CenterHead(start.centers, self.settings, workers, self.precision)
        )
        if start.head:
            self.head.load_state_dict(start.head)
        self.images, self.position, self.origin = start.images, start.position, start.origin
        evolves = self.settings.head == "evolving"
        self.evolver = Evolver(network, start.images.labels, start.evolver) if evolves else None
        self.unread: list[StepResult] = []

    def checkpoint(self) -> Checkpoint:
        """A view of the state, good until the next step."""
        self._read_results()
        network, head, centers = self.network.state_dict(), self.head.state_dict(), self.head.gather()
        evolver = self.evolver.state_dict() if self.evolver else {}
        return Checkpoint(network, self.velocity, head, centers, self.images, self.position, self.origin, evolver)

    def run(self, after_step: Callable[[], None] = lambda: None) -> None:
        """Train to the plan's last step. `after_step` may take a `checkpoint`."""
        at, plan, seed = self.position, self.plan, self.settings.seed
        gpus = [self.workers.device] if self.workers.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), hardware.tuned_convolutions():
            if self.evolver and self.settings.start_from and not at.step:  # this network knows faces already
                self._follow_cleaner(self.evolver)
            while at.step < plan.steps:
                labels = self.images.labels.numpy()
                if at.step < plan.pairs_from:
                    rows = self.evolver.draw(seed, at.epoch) if self.evolver else np.flatnonzero(labels >= 0)
                    order = epoch_order(rows, plan.batch_size, seed, at.epoch)
                    order = order[: at.batch + plan.pairs_from - at.step]
                else:
                    order = pair_order(labels, plan.batch_size, seed, at.epoch)[: at.batch + plan.steps - at.step]
                self._set_mode()
                with closing(load(self.source, order, self.workers, at.batch, (seed, at.epoch))) as batches:
                    for batch in batches:
                        self._step(batch)
                        if at.batch == len(order):
                            self._read_results()
                            self.between_epochs()
                            at.epoch, at.batch = at.epoch + 1, 0
                        after_step()

    def _set_mode(self) -> None:
        for module in self.network.train(self.position.step < self.plan.pairs_from).modules():
            if self.settings.freeze_batch_norm and isinstance(module, BATCH_NORMS):
                module.eval()

    def _step(self, batch: Batch) -> None:
        at, settings, workers, size = self.position, self.settings, self.workers, len(batch.rows)
        random = np.random.default_rng((settings.seed, Stream.STEP, at.step))
        torch.manual_seed(int(random.integers(1 << 62)) + workers.rank)  # for dropout
        variations = workers.join(batch.variations, size) if settings.head == "url" else None
        step = Step(random, self.plan.margin_strength(at.step), variations, at.step >= self.plan.pairs_from)
        with hardware.autocast(workers.device, self.precision), torch.set_grad_enabled(not step.pairs):
            own = self.replica(batch.inputs).float()
        features = workers.join(own.detach(), size).requires_grad_(own.requires_grad)
        output = self.head(features, self.images.labels[batch.rows], step)
        output.loss.backward()
        if (gradient := self.head.feature_gradient(features)) is not None:
            own.backward(gradient[workers.part(size)] * workers.size)  # the replicas' gradients are averaged
        norm = (
            nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm or math.inf)
            if own.requires_grad
            else own.new_zeros(())
        )
        self.unread.append(StepResult(at.step + 1, batch.rows, replace(output, loss=output.loss.detach()), norm))
        if len(self.unread) >= UNREAD_STEPS[workers.device.type]:
            self._read_results()
        rate = self.plan.learning_rate(at.step)
        weights, velocities = list(self.weights.values()), list(self.velocity.values())
        if settings.optimizer == "muon":
            muon.step(weights, velocities, rate, settings.momentum, self.precision)
        sgd_step(weights, velocities, rate, settings.momentum, settings.weight_decay)
        self.head.update(rate, settings.momentum, settings.weight_decay)
        at.step, at.batch = at.step + 1, at.batch + 1
        if self.evolver:
            self.evolver.observe(self.network, at.step, self.plan.steps)

    def _read_results(self) -> None:
        record(self.unread, self.plan, self.position, self.images, len(self.head.labels))
        self.unread.clear()

    @torch.no_grad()
    def _features(self, network: nn.Module, rows: Tensor) -> Iterator[Tensor]:
        """Of some images, a batch at a time: not augmented, and under the first worker's batch-norm statistics."""
        network.eval()
        for buffer in network.buffers():
            self.workers.follow_first(buffer)
        size, left = self.plan.batch_size, len(rows)
        for batch in load(self.source, np.resize(rows.numpy(), (-(-len(rows) // size), size)), self.workers):
            with hardware.autocast(self.workers.device, self.precision):
                own = network(batch.inputs).float()
            yield self.workers.join(own, size)[:left].cpu()
            left -= size

    def embed(self, rows: Tensor) -> Tensor:
        return torch.cat(list(self._features(self.network, rows)))

    def between_epochs(self) -> None:
        at = self.position
        if self.evolver and self.plan.evolves_after(at.step - at.batch, at.step):
            self._follow_cleaner(self.evolver)
        elif self.settings.head == "esl" and is_due(self.images, self.settings.esl, at.step / self.plan.steps):
            self._follow_paper()

    def _follow_cleaner(self, evolver: Evolver) -> None:
        at = self.position
        draft = evolver.draft(self._features(evolver.average, evolver.rows), at.step / self.plan.steps, self.workers)
        if len(draft.homes) >= 2:
            self._change(*evolver.adopt(draft, self.head.gather(), self.images, at.next_id))

    def _follow_paper(self) -> None:
        at, esl = self.position, self.settings.esl
        changes = Round(self.head.gather(), self.images, esl, at.next_id)
        if changes.would_drop_most():
            return
        if esl.produce and at.step < self.plan.steps:  # a sub-center made now would never be trained or tested
            changes.produce(self.embed)
        if esl.drop:
            changes.drop()
        if esl.merge:
            changes.merge(self.workers)
        self._change(*changes.finish(), changes.events)

    def _change(self, centers: Centers, images: Images, events: list[Event]) -> None:
        assert isinstance(self.head, CenterHead)
        self.head.hold(centers)
        at, self.images = self.position, images
        at.next_id += sum(event.kind == "produce" for event in events)
        at.events += [{"round": at.epoch, "step": at.step, **asdict(event)} for event in events]
