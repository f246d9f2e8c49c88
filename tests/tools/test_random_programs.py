"""A fixed batch of random programs. `python -m random_programs` runs more."""

from dataclasses import replace
from unittest.mock import patch

from device_test import DeviceTest
from random_programs.generator import generate
from random_programs.judge import Trial
from random_programs.launches import generate_pipeline
from random_programs.pipeline import LIBRARY
from random_programs.trials import batch_trials_of, training_trials_of, trials_of
from tool_test import ToolTest

SEEDS = range(150)


class OnCpu(DeviceTest):
    def test_programs_agree_with_numpy(self):
        for seed in SEEDS:
            for trial in trials_of(seed, self.device):
                with self.subTest(seed=seed, options=trial.options):
                    self.assertIsNone(trial.failure())

    def test_batches_agree_with_numpy(self):
        for seed in range(36):
            for trial in batch_trials_of(seed, self.device):
                with self.subTest(seed=seed, gradient=trial.gradient):
                    self.assertIsNone(trial.failure())

    def test_adjoints_for_training_agree_with_finite_differences(self):
        for seed in range(42):
            for trial in training_trials_of(seed, self.device):
                with self.subTest(seed=seed, options=trial.options + trial.other_form):
                    self.assertIsNone(trial.failure())


class OnCuda(OnCpu):
    device = "cuda"


class Judge(ToolTest):
    def test_a_wrong_answer_is_found_and_shrunk(self):
        """A statement's text is made to differ from its meaning."""
        program = next(
            program
            for program in map(generate, SEEDS)
            if len(program.statements) > 8
            and any(" = cumsum(" in each.text for each in program.statements[-2:])
        )
        statements = [
            replace(each, text=each.text.replace(" = cumsum(", " = 1 + cumsum("))
            for each in program.statements
        ]
        trial = Trial(replace(program, statements=tuple(statements)), ("--device", "cpu"))
        self.assertRegex(trial.failure() or "", "^wrong: y_")
        shrunk = trial.shrunk().program
        self.assertIn("cumsum", shrunk.statements[-1].text)
        self.assertLess(len(shrunk.statements), len(program.statements) - 2)

    def test_a_wrong_gradient_is_found_and_shrunk(self):
        pipelines = (each for each in map(generate_pipeline, SEEDS) if "bent(" in each.source())
        pipeline = min(pipelines, key=lambda each: len(each.source()))
        trial = Trial(pipeline, ("--device", "cpu"), gradient=True)
        with patch.dict(LIBRARY, {"bent(": LIBRARY["bent("].replace("(g * w", "(2 * g * w")}):
            self.assertRegex(trial.failure() or "", "^wrong: d_")
            shrunk = trial.shrunk().program.source()
        self.assertIn("bent(", shrunk)
        self.assertLess(len(shrunk), len(pipeline.source()))
