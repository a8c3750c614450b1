import math

import pytest
import torch

from curation.heads import evolution
from curation.heads.centers import Centers
from curation.heads.evolution import Images, Round, is_due
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import EslSettings


def circle(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def start(degrees, labels, cosines, **settings):
    """A sub-center at each angle, with images at the listed cosines, and one image that is left out."""
    centers = Centers.of(2 * circle(*degrees), torch.tensor(labels))
    centers.velocity[:] = centers.ids[:, None] + 1.0
    rows = torch.tensor([row for row, own in enumerate(cosines) for _ in own] + [-1])
    values = torch.tensor([value for own in cosines for value in own] + [0])
    images = Images(torch.where(rows >= 0, centers.labels[rows], -1), rows, values)
    return Round(centers, images, EslSettings(**settings), next_id=100)


def test_produce_puts_a_center_at_the_mean_of_the_low_images():
    changes = start([0, 180], [0, 1], [[0.8] * 20 + [0.1, 0.1], [0.8] * 20 + [0.1]])
    asked = []
    changes.produce(lambda rows: asked.extend(rows.tolist()) or circle(80, 100) * torch.tensor([[1], [7]]))
    centers, images = changes.finish()
    assert asked == [20, 21]  # the other label's one low image is under min_images
    assert (centers.ids.tolist(), centers.labels.tolist(), changes.next_id) == ([0, 100, 1], [0, 0, 1], 101)
    torch.testing.assert_close(centers.vectors, 2 * circle(0, 90, 180))
    assert centers.velocity[:, 0].tolist() == [1, 0, 2]
    assert images.subcenters.tolist() == [0] * 20 + [1, 1] + [2] * 21 + [-1]
    last = torch.tensor([0.8] * 20 + [0.1])
    expected = [0.8, math.cos(math.radians(10)), last.mean() + 2 * last.std(correction=0)]
    torch.testing.assert_close(centers.ignore_above, torch.tensor(expected))
    assert [(event.kind, event.subcenter, event.other_subcenter, event.images) for event in changes.events] == [
        ("produce", 100, 0, 2)
    ]


def test_a_label_at_the_cap_gives_its_last_place_to_the_largest_group():
    changes = start([0, 180], [0, 0], [[0.8] * 40 + [0.1] * 2, [0.8] * 40 + [0.1] * 3], max_subcenters=3)
    changes.produce(lambda rows: circle(*[90] * len(rows)))
    assert [(event.other_subcenter, event.images) for event in changes.events] == [(1, 3)]


def test_drop_takes_loose_and_lone_subcenters_with_their_images():
    changes = start([0, 90, 180, 270, 300], [0, 0, 1, 2, 2], [[0.25, 0.25], [0.3] * 3, [0.99], [], [0.9, 0.8]])
    assert not changes.would_drop_most()
    changes.drop()
    centers, images = changes.finish()
    assert centers.ids.tolist() == [1, 4] and centers.velocity[:, 0].tolist() == [2, 5]
    assert images.labels.tolist() == [-1, -1, 0, 0, 0, -1, 2, 2, -1]
    assert images.subcenters.tolist() == [-1, -1, 0, 0, 0, -1, 1, 1, -1]
    assert [(event.subcenter, event.images) for event in changes.events] == [(0, 2), (2, 1), (3, 0)]


def test_merge_joins_components_under_their_smallest_label(monkeypatch):
    monkeypatch.setattr(evolution, "SEARCH_ROWS", 2)
    loose, tight = [0.5, 0.7], [0.9, 0.92]  # bars of 0.9 and 0.94; cos 22° is 0.927
    changes = start([180, 0, 202, 22, 44], [0, 1, 1, 2, 3], [loose, loose, tight, loose, loose], max_merge_cosine=None)
    changes.merge(ProcessGroup())
    centers, images = changes.finish()
    assert [(event.other_subcenter, event.subcenter) for event in changes.events] == [(1, 3), (3, 4)]
    torch.testing.assert_close(centers.vectors, 2 * circle(180, 22, 202))
    assert centers.velocity[1, 0].item() == pytest.approx((2 + 4 + 5) / 3)
    assert images.labels.tolist() == [0, 0, 1, 1, 1, 1, 1, 1, 1, 1, -1]
    assert images.subcenters.tolist() == [0, 0, 1, 1, 2, 2, 1, 1, 1, 1, -1]


@pytest.mark.parametrize(("cap", "left"), [(None, 2), (0.9, 1)])
def test_a_bar_above_one_merges_only_with_the_cap(cap, left):
    changes = start([0, 5], [0, 1], [[0.8, 1.0]] * 2, max_merge_cosine=cap)
    changes.merge(ProcessGroup())
    assert len(changes.finish()[0].ids) == left


def test_rounds_wait_until_the_head_has_learnt():
    early, learnt = (start([0, 90], [0, 1], [[cosine] * 3] * 2) for cosine in (0.2, 0.6))
    assert [is_due(learnt.images, EslSettings(), share) for share in (0.19, 0.2)] == [False, True]
    assert [is_due(early.images, EslSettings(), share) for share in (0.49, 0.5)] == [False, True]
    assert early.would_drop_most()
    assert not is_due(Images.unseen(torch.tensor([0, 1])), EslSettings(), 1)
