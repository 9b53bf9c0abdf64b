"""What users do with real models. Each program opens its sessions by file name, and shares no code with npudoctor.

A program returns what its user would look at. Its judge holds that against the original's, and gives a pass and words.
"""

import json
import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np

Open = Callable[[str], object]
STORY = (
    "The old lighthouse keeper climbed the stairs every evening at dusk. He trimmed the wick, polished the lens, and "
    "wrote the weather in a book that nobody read. In the winter of the great storm a fishing boat lost its mast, and "
    "drifted toward the rocks below the cliff. He rang the bell until his hands bled, and the village came running "
    "with ropes and lanterns. Years later the captain's daughter came back to the island, to study the birds. "
)
NEW_TOKENS = 40


def tokenizer_in(folder: Path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def speech_in(folder: Path) -> list[np.ndarray]:
    clips = []
    for path in sorted((folder.parent / "speech").glob("*.wav")):
        with wave.open(str(path)) as file:
            clips.append(np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768)
    return clips


def embed(folder: Path, open_session: Open, lengths=(3, 4, 31, 32, 33, 64, 128, 129, 195, 511, 512)) -> np.ndarray:
    """Sentence embeddings of single texts, and of one padded batch."""
    session, whole = open_session("model.onnx"), tokenizer_in(folder).encode(STORY * 8).ids
    texts = [[whole[0], *(whole[1:-1] * 2)[length : 2 * length - 2], whole[-1]] for length in lengths]
    embeddings = []
    for batch in [*([text] for text in texts), texts[:: max(1, len(texts) // 4)]]:
        ids = np.array([text + [0] * (max(map(len, batch)) - len(text)) for text in batch])
        feed = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        embeddings += list((session.run(None, feed)[0] * (ids > 0)[..., None]).sum(1))
    return np.array(embeddings)


def judge_embeddings(got: np.ndarray, wanted: np.ndarray) -> tuple[bool, str]:
    cosine = ((got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)).min()
    return cosine > 0.999, f"the least cosine of {len(got)} texts is {cosine:.6f}"


def decode(first, later, prompt: list[int], count: int, fixed: dict, stop: int | None = None) -> list[int]:
    """The usual greedy loop. `first` takes the prompt and `later` each next token; they may be one session."""
    made, cache, ids = [], {}, prompt
    while len(made) < count and stop not in made:
        session, total = later if made else first, len(prompt) + len(made)
        known = fixed | cache
        known |= {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(ids), total)[None],
            "cache_position": np.arange(total - len(ids), total),
            "use_cache_branch": np.array([bool(made)]),
        }
        feed = {
            port.name: known[port.name] if port.name in known else np.zeros((1, port.shape[1], 0, port.shape[3]), "f")
            for port in session.get_inputs()
        }
        outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, feed), strict=True))
        for name, array in outputs.items():
            if name.startswith("present") and not (made and "encoder" in name):
                cache[name.replace("present", "past_key_values")] = array
        ids = [int(outputs["logits"][0, -1].argmax())]
        made += ids
    return made


def generator(first: str, later: str | None = None, prompts=(1, 10, 100), count=NEW_TOKENS):
    def generate(folder: Path, open_session: Open) -> list[list[int]]:
        story, session = tokenizer_in(folder).encode(STORY * 2).ids, open_session(first)
        following = open_session(later) if later else session
        return [decode(session, following, story[:length], count, {}) for length in prompts]

    return generate


def judge_tokens(got: list[list[int]], wanted: list[list[int]]) -> tuple[bool, str]:
    same = [int(np.cumprod(np.equal(one, other)).sum()) for one, other in zip(got, wanted, strict=True)]
    return got == wanted, f"{', '.join(map(str, same))} of {len(wanted[0])} greedy tokens are the same"


def transcriber(first: str, later: str | None = None):
    def transcribe(folder: Path, open_session: Open) -> list[str]:
        from transformers import WhisperFeatureExtractor

        features, tokenizer = WhisperFeatureExtractor.from_pretrained(folder), tokenizer_in(folder)
        encoder, decoder = open_session("encoder_model.onnx"), open_session(first)
        following = open_session(later) if later else decoder
        words = ("startoftranscript", "en", "transcribe", "notimestamps", "endoftext")
        *prompt, stop = (tokenizer.token_to_id(f"<|{word}|>") for word in words)
        texts = []
        for clip in speech_in(folder):
            mel = features(clip, sampling_rate=16000, return_tensors="np").input_features
            heard = {"encoder_hidden_states": encoder.run(None, {"input_features": mel})[0]}
            texts.append(tokenizer.decode(decode(decoder, following, prompt, 100, heard, stop)))
        return texts

    return transcribe


def judge_texts(got: list[str], wanted: list[str]) -> tuple[bool, str]:
    same = sum(one == other for one, other in zip(got, wanted, strict=True))
    return got == wanted, f"{same} of {len(wanted)} texts are the same, such as {got[1].strip()!r}"


def detect_speech(folder: Path, open_session: Open) -> np.ndarray:
    """Ten seconds, with pauses, in steps of 512 samples that each come after the last 64 of the one before."""
    pause = np.random.default_rng(0).normal(0, 0.002, 16000).astype(np.float32)
    clips, session = speech_in(folder), open_session("model.onnx")
    audio = np.concatenate([pause[:64], clips[1], pause, clips[4], pause, clips[0]])[: 64 + 160_000]
    state, chances = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(audio) - 576, 512):
        feed = {"input": audio[None, start : start + 576], "state": state, "sr": np.array(16000, np.int64)}
        chance, state = session.run(None, feed)
        chances.append(chance.item())
    return np.array(chances)


def judge_decisions(got: np.ndarray, wanted: np.ndarray) -> tuple[bool, str]:
    same = (got > 0.5) == (wanted > 0.5)
    return same.all(), f"{same.sum()} of {same.size} decisions are the same, {(wanted > 0.5).sum()} of them speech"


def read_lines(folder: Path, open_session: Open) -> list[str]:
    """As RapidOCR does: a height of 48, a width of at least 320, and the characters from the metadata."""
    from PIL import Image, ImageDraw, ImageFont

    session, font, texts = open_session("model.onnx"), ImageFont.load_default(34), []
    characters = ["", *session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
    for line in (STORY[:length] for length in (7, 25, 66, 120, 200)):
        picture = Image.new("RGB", (int(font.getlength(line)) + 16, 48), "white")
        ImageDraw.Draw(picture).text((8, 4), line, "black", font)
        pixels = np.asarray(picture, np.float32).transpose(2, 0, 1) / 127.5 - 1
        pixels = np.pad(pixels, [(0, 0), (0, 0), (0, max(0, 320 - picture.width))])
        best = session.run(None, {session.get_inputs()[0].name: pixels[None]})[0][0].argmax(-1)
        texts.append("".join(characters[one] for one, before in zip(best, [0, *best], strict=False) if one != before))
    return texts


def speak(folder: Path, open_session: Open) -> list[np.ndarray]:
    """With no noise, so that two runs can be compared."""
    session = open_session("model.onnx")
    table = json.loads((folder / "model.onnx.json").read_bytes())["phoneme_id_map"]
    sounds = []
    for phonemes in ("hˈaɪ", "ðɪ ˈoʊld lˈaɪthaʊs kˈiːpɚ klˈaɪmd ðə stˈɛɹz ˈɛvɹi ˈiːvnɪŋ æt dˈʌsk. " * 2):  # noqa: RUF001
        ids = [*table["^"], *(number for one in phonemes for number in table[one] + table["_"]), *table["$"]]
        feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], "f")}
        sounds.append(session.run(None, feed)[0])
    return sounds


def judge_sounds(got: list[np.ndarray], wanted: list[np.ndarray]) -> tuple[bool, str]:
    if [one.shape for one in got] != [one.shape for one in wanted]:
        return False, "the lengths differ"
    error = max(np.abs(one - other).max() / np.abs(other).max() for one, other in zip(got, wanted, strict=True))
    return error < 0.01, f"no sample is more than {error:.3%} of the peak off"
