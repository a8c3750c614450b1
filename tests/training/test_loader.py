import io
import multiprocessing
import uuid

import numpy as np
import pytest
import torch
from PIL import Image

from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import UrlSettings
from curation.training import augment, loader, sources
from curation.training.loader import epoch_order, load, pair_order
from curation.training.settings import TrainSettings
from curation.training.sources import ShardImages

AUGMENTED = TrainSettings(augment="adaface")


def pixels(source, order, workers=None, first=0, epoch=0):
    return torch.stack([batch.inputs for batch in load(source, order, workers or ProcessGroup(), first, (0, epoch))])


def test_an_epoch_has_every_row_and_mixes_people_who_were_stored_together():
    labels = np.repeat(np.arange(1000), 100)
    order = epoch_order(np.arange(len(labels)), 512, seed=0, epoch=0)
    assert order.shape == (196, 512) and len(np.unique(order)) == len(labels)
    assert min(len(np.unique(labels[batch])) for batch in order) > 370  # 401 are expected of a perfect shuffle
    assert (order != epoch_order(np.arange(len(labels)), 512, seed=0, epoch=1)).mean() > 0.99


def test_batches_depend_on_neither_shards_nor_memory_nor_workers_nor_the_start(
    tmp_path, write_shards, patterns, monkeypatch
):
    order = epoch_order(np.arange(72), 10, 0, 0)
    source = ShardImages(write_shards(tmp_path, patterns[0]), 16, AUGMENTED)
    whole = pixels(source, order)
    assert torch.equal(pixels(source, order, first=3), whole[3:])
    assert not torch.equal(pixels(source, order, epoch=1), whole)
    assert torch.equal(
        torch.cat([pixels(source, order, ProcessGroup(rank=rank, size=3)) for rank in range(3)], 1), whole
    )
    monkeypatch.setattr(sources, "DECODED_BYTES", 0)
    remote = write_shards(f"memory://{uuid.uuid4().hex}", patterns[0], 7, use_dictionary=False)
    source = ShardImages(remote, 16, AUGMENTED)
    assert torch.equal(pixels(source, order), whole) and not source.decoded


def test_processes_give_the_same_batches_and_share_what_they_decode(write_shards, patterns, monkeypatch):
    order, manifest = epoch_order(np.arange(72), 10, 0, 0), write_shards(f"memory://{uuid.uuid4().hex}", patterns[0])
    alone = pixels(ShardImages(manifest, 16, AUGMENTED), order)
    monkeypatch.setattr(loader, "IMAGES_PER_PROCESS", 10)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    source, before = ShardImages(manifest, 16, AUGMENTED), len(multiprocessing.active_children())
    batches = load(source, order, ProcessGroup(), 0, (0, 0))
    next(batches)
    assert len(multiprocessing.active_children()) == before + 2
    batches.close()
    assert len(multiprocessing.active_children()) == before
    assert torch.equal(pixels(source, order), alone) and source.decoded.known.all()


@pytest.mark.parametrize("dictionary", [True, False])
def test_each_row_gets_its_own_image_among_repeats(tmp_path, write_shards, patterns, dictionary):
    images = [patterns[0][index] for index in np.random.default_rng(0).integers(9, size=60)]
    manifest = write_shards(tmp_path, images, use_dictionary=dictionary, data_page_size=1, write_batch_size=3)
    read, _ = ShardImages(manifest, 16, AUGMENTED).read(np.arange(60), None)
    assert np.array_equal(read.permute(0, 2, 3, 1), [np.asarray(Image.open(io.BytesIO(image))) for image in images])


def test_a_compressed_image_column_is_refused(tmp_path, write_shards):
    with pytest.raises(CurationError, match="compressed image column"):
        ShardImages(write_shards(tmp_path, [bytes(5000)], compression="zstd"), 16, AUGMENTED)


def test_pairs_are_two_images_of_one_label():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(-1, 9), 5))
    order = pair_order(labels, 9, 0, 0)
    first, second = order[:, :4], order[:, 4:8]
    assert order.shape[1] == 9 and (labels[first] == labels[second]).all() and (first != second).all()
    assert set(first.ravel()) == set(np.flatnonzero(labels >= 0))


def test_augmentations_come_at_the_papers_rates(patterns):
    image = Image.open(io.BytesIO(patterns[0][0])).resize((56, 56), Image.Resampling.NEAREST)
    plain = (image.tobytes(), image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).tobytes())
    results = {
        kind: [augment.augment(image, kind, np.random.default_rng(seed)) for seed in range(3000)]
        for kind in ("none", "mirror", "adaface", "url")
    }
    for kind, untouched in {"none": (1, 0), "mirror": (0.5, 0.5), "adaface": (0.256,) * 2, "url": (0.245,) * 2}.items():
        shares = [np.mean([result.tobytes() == side for result, _ in results[kind]]) for side in plain]
        assert shares == pytest.approx(untouched, abs=0.04)
    assert np.mean([flags for _, flags in results["url"]], axis=0) == pytest.approx([0.3, 0.3], abs=0.04)
    assert all(any(flags) == (result.tobytes() not in plain) for result, flags in results["url"])


def test_strong_augmentation_moves_an_image_a_little_and_leaves_the_original():
    image = Image.new("RGB", (100, 100))
    image.paste("white", (20, 30, 30, 40))
    before, places = image.tobytes(), []
    for seed in range(100):
        places.append(np.argwhere(np.asarray(augment.misalign(image, np.random.default_rng(seed)))[..., 0]).mean(0))
        assert augment.cover(image, np.random.default_rng(seed)).tobytes() != before
    assert image.tobytes() == before
    assert np.mean(places, axis=0) == pytest.approx([34.5, 24.5], abs=1)
    assert 3 < np.abs(np.subtract(places, [34.5, 24.5])).max() < 8


def test_url_variations_come_from_columns(tmp_path, write_shards, patterns):
    columns = {"yaw": [-55.0, 10, None], "smiling": [True, None, False], "age": [3, 4, 5], "name": ["a", "b", "c"]}
    manifest = write_shards(tmp_path, patterns[0][:3], columns=columns)
    values = sources.attributes(manifest, UrlSettings(yaw_column="yaw", attribute_columns=("smiling",)))
    np.testing.assert_array_equal(values, [[1, 1], [0, np.nan], [np.nan, 0]])
    for column, cause in {"age": "only 1 and 0", "name": "numbers or booleans", "hat": "no column hat"}.items():
        with pytest.raises(CurationError, match=cause):
            sources.attributes(manifest, UrlSettings(attribute_columns=(column,)))
