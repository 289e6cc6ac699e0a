import pytest

from torchrl_explore import EpisodicCount, RepeatableNovelty, diagnose
from torchrl_explore.bonuses.base import NoBonus
from torchrl_explore.recipes.cli import main


@pytest.mark.parametrize(
    ("bonus", "verdict"), [(EpisodicCount, "trapped"), (RepeatableNovelty, "robust"), (NoBonus, "blind")]
)
def test_verdicts_under_a_tv(bonus, verdict):
    (row,) = diagnose(bonus, ["static"], batches=15)
    assert row.verdict == verdict


def test_the_command_prints_a_row_for_each_noise(capsys):
    main(["diagnose", "bonus=EpisodicCount", "bonus.first_visit=false", "noise=patch+gaussian", "observation=grid"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:3]]
    assert [row[:2] for row in rows] == [["episodic_count", "patch"], ["episodic_count", "gaussian"]]
    assert rows[1][3] == "-"
