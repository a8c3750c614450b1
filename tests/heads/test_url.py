import itertools
import math

import numpy as np
import pytest
import torch

from curation.errors import CurationError
from curation.heads.centers import Centers, Step
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import UrlSettings
from curation.heads.url import UrlHead, pair_score

GROUPS, WIDTH = 4, 3
SETTINGS = UrlSettings(groups=GROUPS, attribute_columns=("smiling",))


@pytest.fixture
def head():
    torch.manual_seed(0)
    head = UrlHead(Centers.of(torch.randn(5, GROUPS * WIDTH).double(), torch.arange(5)), SETTINGS, ProcessGroup())
    torch.nn.init.normal_(head.confidence[-1].weight, std=0.1)
    return head


def entropy(logit, truth):
    return -truth * torch.log(torch.sigmoid(logit)) - (1 - truth) * torch.log(1 - torch.sigmoid(logit))


def test_value_and_gradients_match_the_formula(head):
    features = torch.randn(3, GROUPS * WIDTH).double().requires_grad_()
    labels, variations = torch.tensor([4, 0, 2]), torch.tensor([[1, 0, 1], [0, 0, math.nan], [1, 1, 0]]).double()
    loss = head(features, labels, Step(np.random.default_rng(0), variations=variations)).loss

    expected = discriminator_loss = 0
    for feature, confidence, label, truth in zip(features, head.describe(features)[1], labels, variations, strict=True):
        parts = [part / part.norm() for part in feature.split(WIDTH)]
        logits = []
        for index, center in enumerate(head.vectors):
            terms = [s * (w @ f) / w.norm() for s, w, f in zip(confidence, center.split(WIDTH), parts, strict=True)]
            logits.append(sum(terms) / GROUPS - 30 * (index == label))
        expected += torch.stack(logits).logsumexp(0) - logits[label] + 0.001 * (confidence**2).mean()
        for own, other in itertools.product(range(3), repeat=2):
            guess = head.discriminator(torch.cat([f * on for f, on in zip(parts, head.masks[own], strict=True)]))[other]
            known = 0 if truth[other].isnan() else entropy(guess, truth[other])
            expected += 2 * (known if own == other else entropy(guess, 0.5))
            discriminator_loss += known

    learners, rival = [features, head.vectors, *head.confidence.parameters()], list(head.discriminator.parameters())
    gradients = torch.autograd.grad(expected / 3, learners, retain_graph=True)
    gradients += torch.autograd.grad(discriminator_loss / 3, rival)
    torch.testing.assert_close(loss, expected / 3)
    torch.testing.assert_close(torch.autograd.grad(loss, learners + rival), gradients)


def test_masks_are_distinct_halves(head):
    assert head.masks.sum(1).tolist() == [2, 2, 2] and len(head.masks.unique(dim=0)) == 3


def test_the_pair_score_is_a_gaussian_log_likelihood(head):
    units, confidence = head.describe(torch.randn(2, GROUPS * WIDTH).double())
    deviation = (1 / confidence).sum(0).sqrt()[:, None]
    likelihood = torch.distributions.Normal(units[0], deviation).log_prob(units[1]).sum()
    score = pair_score((units[0], confidence[0]), (units[1], confidence[1]))
    torch.testing.assert_close(score, likelihood + GROUPS * WIDTH * math.log(2 * math.pi) / 2)


@pytest.mark.parametrize("sign", [1, -1, 0])
def test_finite_at_cosine_one_and_minus_one_on_a_batch_of_one(head, sign):
    features = (sign * head.vectors[:1]).requires_grad_()
    loss = head(features, torch.tensor([0]), Step(np.random.default_rng(0), variations=torch.ones(1, 3).double())).loss
    gradients = torch.autograd.grad(loss, [features, head.vectors, *head.parameters()])
    assert all(value.isfinite().all() for value in (loss, *gradients))


def test_an_embedding_that_does_not_split_is_refused():
    with pytest.raises(CurationError, match="10 does not split into 4"):
        UrlHead(Centers.of(torch.ones(2, 10), torch.arange(2)), SETTINGS, ProcessGroup())
