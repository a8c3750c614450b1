import dataclasses
from pathlib import Path

import pytest

from curation import CurationError, config
from curation.commands import project

ROOT = Path(__file__).parents[1]


def parse(*assignments):
    return config.validate(config.assign({}, config.parse_assignments(assignments)))


def test_assignments_take_the_type_of_their_setting():
    parsed = parse("retrain.steps=3", "extract.mirror=false", "teacher.model=007", "retrain.decay_shares=[0.5, 0.8]")
    assert (parsed.retrain.steps, parsed.extract.mirror, parsed.teacher.model) == (3, False, "007")
    assert parsed.retrain.decay_shares == (0.5, 0.8)
    assert parse("teacher.model=null", "teacher.esl.merge=no").teacher.esl.merge is False


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("merge.treshold=0.5", r"unknown setting merge.treshold \(did you mean merge.threshold\?\)"),
        ("retrian.steps=1", r"did you mean retrain\?"),
        ("merge.threshold=2", "merge: threshold .* above 0 and below 1"),
        ("merge.threshold=nan", "merge.threshold"),
        ("retrain.loss=triplet", "retrain.loss is 'triplet'.*adaface"),
        ("retrain.steps", "expected section.name=value"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(CurationError, match=message):
        parse(assignment)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_params_read_the_same_however_they_were_saved(encoding, tmp_path):
    (tmp_path / "params.yaml").write_bytes("sources: Zoë\r\n\r\nmerge:\r\n  purity: .7\r\nreport:\r\n".encode(encoding))
    assert project.load_config(tmp_path) == parse("sources=Zoë", "merge.purity=0.7")


@pytest.mark.parametrize("text", ["merge:\n\tpurity: 1", "merge: {}\nmerge: {}", "- a list"])
def test_broken_params_name_the_file(text, tmp_path):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(CurationError, match=r"params\.yaml"):
        project.load_config(tmp_path)


def test_the_template_states_the_defaults():
    template = project.load_config(ROOT / "configs")
    assert dataclasses.replace(template, merge=dataclasses.replace(template.merge, overrides=None)) == config.Config()


def test_choices_may_be_in_any_letter_case_and_paths_keep_theirs():
    settings = config.validate({"evolve": {"method": "ESL"}, "teacher": {"loss": "AdaFace", "model": "My.onnx"}})
    assert (settings.evolve.method, settings.teacher.loss, settings.teacher.model) == ("esl", "adaface", "My.onnx")
