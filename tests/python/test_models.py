"""The whole models of examples/, tiny and with random weights, against plain PyTorch."""

import io
import re
import sys
from contextlib import redirect_stdout
from unittest import mock

import tilec
from package_test import ROOT, PackageTest, library

torch = library("torch")

sys.path += [str(ROOT / "examples/llama"), str(ROOT / "examples/gpt")]
import train  # noqa: E402
from gpt import Sizes, Trainer, initial_weights  # noqa: E402
from llama import PAGE, Llama, Sampling  # noqa: E402
from plain_gpt import PlainTrainer  # noqa: E402
from plain_llama import PlainLlama, random_weights  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT = 6 * PAGE
# The queries are wider than the model, and the rotations have all three of Llama 3's bands.
CONFIG = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 192,
    "head_dim": 32,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 203,
    "rms_norm_eps": 1e-2,
    "rope_theta": 1000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}


def in_four_bits(matrix):
    groups = matrix.unflatten(1, (-1, 64))
    scales = (groups.float().abs().amax(2, True) / 7).to(matrix.dtype)
    return ((groups.float() / scales).round().to(matrix.dtype) * scales).flatten(1)


def plain_logits(config, weights, tokens):
    model = PlainLlama(config, {name: w.float() for name, w in weights.items()}, CONTEXT)
    return model.logits(torch.tensor(tokens), torch.arange(len(tokens)))


class ModelTest(PackageTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def assert_near(self, result, expected, tolerance, what=""):
        error = (result.detach().cpu().float() - expected).norm() / expected.norm()
        self.assertLess(error.item(), tolerance, what)


class LlamaModel(ModelTest):
    def test_greedy_tokens_until_the_context_is_full(self):
        weights, prompt = random_weights(CONFIG), torch.randint(203, (61,)).tolist()
        tokens = list(Llama(CONFIG, weights, CONTEXT, device=DEVICE).generate(prompt))
        self.assertEqual(len(tokens), CONTEXT - len(prompt) + 1)
        logits = plain_logits(CONFIG, weights, prompt + tokens[:-1])
        self.assertEqual(tokens, logits[len(prompt) - 1 :].argmax(1).tolist())

    def test_sequences_of_different_lengths_share_a_cache(self):
        weights, texts = random_weights(CONFIG), torch.randint(203, (2, 70)).tolist()
        expected = [plain_logits(CONFIG, weights, text) for text in texts]
        model = Llama(CONFIG, weights, CONTEXT, device=DEVICE)
        state = model.start([[6, 0, 3, 5, 2, -1], [4, 1, -1, -1, -1, -1]])
        state["cache"].fill_(torch.nan)
        # The first prompt comes in two parts, and ends just before a tile of keys does.
        for i, start, stop in (0, 0, 13), (1, 0, 29), (0, 13, 62):
            own = state | {name: state[name][i : i + 1].clone() for name in ("pages", "lengths")}
            logits, _ = model.step(model.ints([texts[i][start:stop]]), own)
            state["lengths"][i] = own["lengths"][0]
            self.assert_near(logits[0], expected[i][stop - 1], 1e-5)
        for first, second in zip(range(62, 67), range(29, 34), strict=True):
            logits, chosen = model.step(model.ints([[texts[0][first]], [texts[1][second]]]), state)
            self.assert_near(logits[0], expected[0][first], 1e-5)
            # A sequence that outgrows its pages says so, and spoils no other.
            if second < 2 * PAGE:
                self.assert_near(logits[1], expected[1][second], 1e-5)
            else:
                self.assertEqual(chosen[1], -1)

    def test_four_bits_with_a_tied_embedding(self):
        config = CONFIG | {"tie_word_embeddings": True, "rope_scaling": None}
        weights, text = random_weights(config, torch.float16), torch.randint(203, (71,)).tolist()
        rounded = {name: in_four_bits(w) for name, w in weights.items() if "proj" in name}
        rounded["lm_head.weight"] = in_four_bits(weights["model.embed_tokens.weight"])
        expected = plain_logits(config, weights | rounded, text)
        model = Llama(config, weights, CONTEXT, torch.float16, four_bits=True, device=DEVICE)
        # On a CPU too, this takes Hopper's lowering.
        if DEVICE == "cpu":
            model.kernel = model.kernel.using(arch="sm_90a")
        state = model.start([[4, 1, 0, 3, 2]])
        for start, stop in (0, 70), (70, 71):
            logits, _ = model.step(model.ints([text[start:stop]]), state)
            self.assert_near(logits[0], expected[stop - 1], 5e-3)

    def test_sampling_follows_the_likeliest_tokens(self):
        sample = tilec.load(ROOT / "examples/llama/sampling.tile").sample
        draws, best = 2000, [7, 299, 8, 130, 70]
        logits = torch.randn(300, device=DEVICE) - 9
        logits[best] = torch.tensor([8.0, 4, 2, 1.5, 1.4], device=DEVICE).log() / 2
        pages, lengths = torch.zeros(2, draws, dtype=torch.int32, device=DEVICE)

        def shares(how):
            rows = logits.expand(draws, -1)
            chosen = sample(rows, how, pages[:, None], 1, lengths.clone(), TOP_K=4, PAGE=PAGE)
            return torch.bincount(chosen.cpu(), minlength=300) / draws

        for how, weights in [
            (Sampling(0.5), [16, 8, 4, 3]),
            (Sampling(0.5, top_p=0.7, seed=1), [8, 4]),
            (Sampling(0.5, top_p=0), [1]),
            (Sampling(0), [1]),
        ]:
            expected = torch.zeros(300)
            expected[best[: len(weights)]] = torch.tensor(weights) / sum(weights)
            drawn = shares(how)
            self.assertEqual(drawn.nonzero().tolist(), expected.nonzero().tolist())
            self.assert_near(drawn, expected, 0.06)

    def test_what_it_cannot_compute_is_refused(self):
        weights = random_weights(CONFIG)
        cases: list[tuple[dict, str]] = [
            ({"model_type": "qwen2"}, "`model_type` is 'qwen2'"),
            ({"attention_bias": True}, "`attention_bias` is True"),
            ({"rope_scaling": {"type": "yarn"}}, "`yarn` are not supported"),
        ]
        for change, message in cases:
            self.refuses(ValueError, message, Llama, CONFIG | change, weights, CONTEXT)
        model = Llama(CONFIG, weights, CONTEXT)
        for prompt, message in ([], "1 to 96"), ([0] * 97, "1 to 96"), ([203], "vocabulary"):
            self.refuses(ValueError, message, next, model.generate(prompt))


class GptModel(ModelTest):
    def test_gradients_and_steps(self):
        sizes = Sizes(vocabulary=256, context=160, width=64, heads=2, layers=2)
        start = {name: w + 0.1 * torch.randn_like(w) for name, w in initial_weights(sizes).items()}
        ours = Trainer(sizes, start, 1e-3, torch.float32, DEVICE)
        plain = PlainTrainer(sizes, start, 1e-3, torch.float32, "cpu")
        batch = torch.randint(256, (2, 2, 144), dtype=torch.int32)

        derived = torch.autograd.grad(ours.loss(*batch.to(DEVICE)), list(ours.weights.values()))
        expected = torch.autograd.grad(plain.loss(*batch), list(plain.weights.values()))
        for name, gradient, wanted in zip(start, derived, expected, strict=True):
            self.assert_near(gradient, wanted, 1e-4, name)
        for _ in range(4):
            self.assert_near(ours.step(*batch.to(DEVICE)), plain.step(*batch), 1e-5)
        # The keys' bias has no gradient, so AdamW scales its rounding errors up.
        for name in (name for name in start if not name.endswith("qkv.bias")):
            moved = plain.weights[name] - start[name]
            self.assert_near(ours.weights[name].cpu() - start[name], moved, 2e-3, name)

    def test_the_script_learns_a_text(self):
        text = self.write("text", "To be, or not to be, that is the question. " * 9)
        # In this process and at these sizes, it compiles nothing that the other test does not.
        arguments = ["train.py", str(text), "--steps=10", "--batch=2", "--context=144"]
        with mock.patch("sys.argv", arguments), redirect_stdout(io.StringIO()) as output:
            train.main()
        first, last = map(float, re.findall(r"loss (\S+)", output.getvalue()))
        self.assertLess(last, 0.7 * first)
