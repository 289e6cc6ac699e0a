from unittest import mock

from helpers import POLE, TINY_MAZE, fails, metrics, train, typed
from torchrl_explore import TwoStreamGAE


def test_each_batch_comes_from_the_policy_before_the_last_update(tmp_path):
    policies, batches, estimate = [], [], TwoStreamGAE.forward

    def spy(self, batch, weight):
        agent = self.next_value.__self__
        batches.append((agent, batch.clone()))
        policies.append({key: value.clone() for key, value in agent.state_dict().items()})
        return estimate(self, batch, weight)

    with mock.patch.object(TwoStreamGAE, "forward", spy):
        train(tmp_path, *TINY_MAZE, "frames=256", "workers=2", "overlap=true", "lr=0.01")

    def acted(update, number):
        agent, batch = batches[number]
        agent.load_state_dict(policies[update])
        return agent(batch.clone())["logits"].allclose(batch["logits"], atol=1e-5)

    assert acted(0, 0)
    for number in (1, 2, 3):
        assert acted(number - 1, number) and not acted(number, number)


def test_a_seed_repeats_and_a_run_resumes(tmp_path):
    given = [*typed(POLE | {"bonus": "repeatable_novelty"}), "workers=1", "overlap=true"]
    for name in "ab":
        train(tmp_path / name, *given)
    before = metrics(tmp_path / "a")
    assert before == metrics(tmp_path / "b")
    assert train(tmp_path / "a", *given, "frames=256")["frames"] == 256
    assert metrics(tmp_path / "a")[:-1] == before


def test_it_needs_workers(tmp_path, capsys):
    fails(capsys, 2, "needs workers", train, tmp_path, *TINY_MAZE, "overlap=true")
