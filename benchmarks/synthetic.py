"""Embeddings of any number of made-up people that are as hard to tell apart as real ones.

    python benchmarks/synthetic.py FACES.parquet    # compares the scores with those of the real table

The real people are sorted into families of look-alikes, and a person is a draw from one family's mean and covariance.
An image has a cosine to its person drawn from the real images', and the rest of it follows the real covariance within
that family's people. All of it is turned into 512 dimensions, with a little noise in every direction.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.functional import normalize

from curation.data.noise import MIXES, Noise, Planted, plant
from curation.data.noisy_embeddings import Junk, complete

BLOCK = 16_384
FAMILIES = 24
KINSHIP = 1.6  # stretches the families' means, until look-alikes score as high as in LFW
SPREAD = 0.03  # the share of an image that is spread over all dimensions
HALF_WRONG = Noise(flip=0.25, outlier=0.1, shared=0.2, split=0.4, junk=0.03)
WILD = replace(MIXES["scrape"], outlier=HALF_WRONG.outlier, filmed=0.005)


def read_real(path: Path) -> tuple[torch.Tensor, np.ndarray]:
    table = pq.read_table(path)
    vectors = torch.from_numpy(np.stack(table["embedding"].to_numpy())).float()
    return vectors, np.unique(table["identity"].to_numpy(), return_inverse=True)[1]


def invent_real(people: int = 3000, each: int = 5) -> tuple[torch.Tensor, np.ndarray]:
    """For a machine that has no real table: photos of one person have a cosine of about 0.3 to 0.8."""
    person = np.arange(people).repeat(each)
    noise = torch.empty(len(person), 1).uniform_(0.4, 1.5)
    return torch.randn(people, 128)[person] + noise * torch.randn(len(person), 128), person


def _families(centers: torch.Tensor) -> torch.Tensor:
    """The directions of FAMILIES groups, by k-means."""
    means = centers[:FAMILIES]
    for _ in range(20):
        means = normalize(torch.zeros_like(means).index_add(0, (centers @ means.T).argmax(1), centers))
    return means


def _root(rows: torch.Tensor) -> torch.Tensor:
    """A matrix that gives standard normal rows the covariance of these."""
    return torch.linalg.cholesky(rows.T.cov() + 1e-6 * torch.eye(rows.shape[1])).T


def _draw(family: torch.Tensor, roots: list[torch.Tensor]) -> torch.Tensor:
    draws = torch.randn(len(family), len(roots[0]), device=family.device)
    for number, root in enumerate(roots):
        draws[family == number] @= root.to(draws.device)
    return draws


class World:
    def __init__(
        self, real: Path | None, dimension: int = 512, seed: int = 0, device: torch.device | None = None
    ) -> None:
        """The images are drawn on `device`."""
        torch.manual_seed(seed)
        self.dimension, self.device = dimension, device
        vectors, person = read_real(real) if real else invent_real()
        norms, units, sizes = vectors.norm(dim=1), normalize(vectors), np.bincount(person)
        sums = torch.zeros(len(sizes), units.shape[1]).index_add(0, torch.from_numpy(person), units)
        known = (sizes[person] >= 4) & (sizes[person] <= 30)
        own, others = units[known], normalize(sums[person[known]] - units[known])
        # The mean of the other images is itself off the person's center.
        count, seen = torch.from_numpy(sizes[person[known]] - 1), (own * others).sum(1)
        pair = ((own * (sums[person[known]] - own)).sum(1) / count).mean()
        self.cosines = (seen / (count * pair / (1 + (count - 1) * pair)).sqrt()).clamp(0, 0.99)
        self.norms = norms[known]
        centers = normalize(sums)
        self.family = (centers @ _families(centers).T).argmax(1)
        members = [self.family == number for number in range(FAMILIES)]
        self.means = KINSHIP * torch.stack([centers[member].mean(0) for member in members])
        self.between = [_root(centers[member]) for member in members]
        several = sizes[person] >= 2
        rest = units - centers[person]
        self.within = [_root(rest[member[person] & torch.from_numpy(several)]) for member in members]
        self.lift = torch.linalg.qr(torch.randn(self.dimension, units.shape[1])).Q.T

    def populate(self, people: int) -> np.ndarray:
        """Draw so many people, and give their centers."""
        self.families = self.family[torch.randint(len(self.family), (people,))]
        self.centers = normalize(self.means[self.families] + _draw(self.families, self.between))
        return self.centers.numpy()

    def images(self, person: np.ndarray, planted: Planted | None = None) -> Iterator[np.ndarray]:
        """A float16 embedding for each entry of `person`, a block at a time. `planted` adds its junk and frames."""
        if planted is None:
            self.populate(int(person.max()) + 1)
        rng, junk = np.random.default_rng(0), None
        for start in range(0, len(person), BLOCK):
            who = torch.from_numpy(person[start : start + BLOCK]).clamp(max=len(self.centers) - 1)
            vectors = (
                self._photograph(self.centers[who].to(self.device), self.families[who].to(self.device)).cpu().numpy()
            )
            if planted:
                junk = junk or Junk.made_up(vectors, rng)
                vectors = complete(vectors, Planted(*(x[start : start + BLOCK] for x in planted)), junk, rng)
            yield torch.from_numpy(vectors).half().numpy()

    def _photograph(self, centers: torch.Tensor, family: torch.Tensor) -> torch.Tensor:
        like = torch.randint(len(self.cosines), (len(centers), 1))
        rest = _draw(family, self.within)
        rest = normalize(rest - (rest * centers).sum(1, keepdim=True) * centers)
        cosine = (self.cosines[like].to(self.device) / (1 - SPREAD) ** 0.5).clamp(max=0.99)
        bound = (3 * SPREAD / self.dimension) ** 0.5
        vectors = torch.empty(len(centers), self.dimension, device=self.device).uniform_(-bound, bound)
        vectors.addmm_(
            cosine * centers + (1 - cosine**2).sqrt() * rest, self.lift.to(self.device), alpha=(1 - SPREAD) ** 0.5
        )
        return vectors.mul_(self.norms[like].to(self.device))

    def write(self, path: Path, person: np.ndarray, label: np.ndarray, planted: Planted | None = None) -> None:
        """`key` is the row's number."""
        vector = pa.list_(pa.float16(), self.dimension)
        columns = pa.schema({"key": pa.int64(), "label": pa.int64(), "embedding": vector})
        with pq.ParquetWriter(path, columns, compression="none", use_dictionary=False, write_statistics=False) as file:
            for number, block in enumerate(self.images(person, planted)):
                rows = number * BLOCK + np.arange(len(block))
                vectors = pa.FixedSizeListArray.from_arrays(block.ravel(), self.dimension)
                file.write(pa.table([rows, label[rows], vectors], columns))


def _population(images: int, per_label: int, seed: int) -> np.ndarray:
    """The person in each image: people of uneven fame, and then strangers."""
    rng = np.random.default_rng(seed)
    strangers = int(images * HALF_WRONG.outlier / (1 + HALF_WRONG.outlier)) + images // per_label // 4
    people = int(images / per_label / 1.32)  # planting makes about 1.32 labels of a person
    shares = rng.lognormal(0, 0.6, people)
    person = np.arange(people).repeat(rng.multinomial(images - strangers, shares / shares.sum()))
    return np.r_[person, people + np.arange(strangers)]


def scraped(images: int, per_label: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The person and label of each image, in order of label. About half of them are wrong, at random."""
    person = _population(images, per_label, seed)
    rows, label, _ = plant(person, HALF_WRONG, seed)
    order = np.argsort(label, kind="stable")
    return person[rows[order]], label[order]


def wild(world: World, images: int, per_label: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray, Planted]:
    """The same with the noise of real scrapes: look-alikes, placeholders, failed crops and frames."""
    person = _population(images, per_label, seed)
    used = np.unique(person)
    planted = plant(person, WILD, seed, looks=world.populate(len(used)))
    order = np.argsort(planted.label, kind="stable")
    return planted.truth(person)[order], planted.label[order], Planted(*(column[order] for column in planted))


def _quantiles(vectors: torch.Tensor, person: np.ndarray) -> str:
    cosine, same = (normalize(vectors) @ normalize(vectors).T).numpy(), person[:, None] == person
    genuine = np.quantile(cosine[np.triu(same, 1)], [0.01, 0.1, 0.5, 0.9])
    impostor = np.quantile(cosine[np.triu(~same, 1)], [0.5, 0.9, 0.99, 0.999, 0.9999])
    return f"one person (1, 10, 50, 90%): {genuine.round(2)}; two (50, 90, 99, 99.9, 99.99%): {impostor.round(2)}"


if __name__ == "__main__":
    world, (vectors, person) = World(Path(sys.argv[1])), read_real(Path(sys.argv[1]))
    some = np.isin(np.bincount(person)[person], range(4, 21))
    print("real     ", _quantiles(vectors[some], person[some]))
    generated = torch.from_numpy(np.concatenate(list(world.images(person[some])))).float()
    print("generated", _quantiles(generated, person[some]))
